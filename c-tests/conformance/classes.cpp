// C++: `this`, references, lambdas, templates and globals with constructors.
#include "cases.h"

enum { N = 8 };

class Field {
  int scale;
  int *values;

public:
  Field(int scale, int *values) : scale(scale), values(values) {}
  bool points_to(const int *host) const { return values == host; }

  void multiply() {
#pragma omp target map(values[0 : N])
    for (int i = 0; i < N; i++)
      values[i] *= scale;
  }
  void enter() {
#pragma omp target enter data map(to : this[0 : 1])
#pragma omp target enter data map(to : values[0 : N])
  }
  void leave() {
#pragma omp target exit data map(from : values[0 : N])
#pragma omp target exit data map(from : this[0 : 1])
  }
};

CASE(a_method_maps_its_members) {
  int values[N];
  count_from(0, values, N);
  Field field(3, values);
  field.multiply();
  CHECK(values[5] == 15 && field.points_to(values));
}

CASE(an_object_stays_resident_between_methods) {
  int values[N];
  count_from(0, values, N);
  Field field(3, values);
  field.enter();
  field.multiply(), field.multiply();
  CHECK_EQ(values[5], 5);
  field.leave();
  CHECK(values[5] == 45 && field.points_to(values));
}

CASE(references_map_what_they_name) {
  int x = 1, values[N] = {}, *pointer = values;
  int &to_scalar = x, (&to_array)[N] = values, *&to_pointer = pointer;
#pragma omp target map(to_scalar, to_array)
  to_array[1] = ++to_scalar;
#pragma omp target map(to_pointer[0 : N])
  to_pointer[2] = to_pointer[1] + 1;
  CHECK(x == 2 && values[1] == 2 && values[2] == 3 && pointer == values);
}

template <typename Body> static void for_each_index(Body body) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < N; i++)
    body(i);
}

CASE(a_lambda_reaches_mapped_data_through_a_captured_pointer) {
  int values[N] = {}, *pointer = values, offset = 7;
#pragma omp target data map(values)
  {
    for_each_index([=](int i) { pointer[i] = i + offset; });
    CHECK_EQ(values[3], 0);
  }
  CHECK_EQ(values[3], 10);
}

CASE(a_lambda_reaches_mapped_data_through_a_reference) {
  int values[N] = {}, offset = 7;
  auto body = [&](int i) { values[i] = i + offset; };
#pragma omp target data map(values) map(to : offset)
  {
    offset = 100;
    for_each_index(body);
    CHECK_EQ(values[3], 0);
  }
  CHECK_EQ(values[3], 10);
  body(0);
  CHECK_EQ(values[0], 100);
}

CASE(a_lambda_keeps_a_captured_device_pointer) {
  int *block = static_cast<int *>(omp_target_alloc(N * sizeof(int), 0)), values[N];
  for_each_index([=](int i) { block[i] = i * i; });
  CHECK_EQ(omp_target_memcpy(values, block, sizeof values, 0, 0, omp_get_initial_device(), 0), 0);
  CHECK_EQ(values[5], 25);
  omp_target_free(block, 0);
}

struct Counter {
  int start = 40, slots[N] = {};
  void fill() {
    for_each_index([this](int i) { slots[i] = start + i; });
  }
};

// @known-failure: !ferry: LLVM leaves the host's `this` in the closure
CASE(a_lambda_reaches_a_mapped_object_through_this) {
  Counter counter;
#pragma omp target data map(counter)
  {
    counter.fill();
    CHECK_EQ(counter.slots[2], 0);
  }
  CHECK_EQ(counter.slots[2], 42);
}

#pragma omp declare target
volatile int constructions;
struct Numbered {
  int number;
  Numbered() : number(constructions + 1) { constructions = number; }
};
Numbered first, second;
#pragma omp end declare target

CASE(device_globals_are_constructed_once_and_in_order) {
  first.number = second.number = 0;
  for (int device = 0; device < omp_get_num_devices(); device++) {
    int digits = 0;
#pragma omp target device(device) map(from : digits)
    digits = 100 * constructions + 10 * first.number + second.number;
    CHECK_EQ(digits, 212);
  }
}
