// `declare target` variables and functions.
#include "cases.h"

enum { N = 8 };

#pragma omp declare target
int counter = 5;
int table[N];
int *cursor;
#pragma omp end declare target

int linked[N];
#pragma omp declare target link(linked)

#pragma omp declare target
static int linked_at(int i) { return linked[i]; }
static int at_cursor(int i) { return cursor[i]; }
#pragma omp end declare target

COLD_CASE(a_variable_starts_with_its_initialiser) {
  counter = 6;
  CHECK_EQ(peek(&counter), 5);
  CHECK_EQ(peek(&table[N - 1]), 0);
  CHECK_OFFLOADED(0);
}

COLD_CASE(update_works_before_any_kernel) {
  int seen = 0;
  counter = 6;
#pragma omp target update to(counter)
#pragma omp target map(from : seen)
  seen = counter;
  CHECK_EQ(seen, 6);
  CHECK_OFFLOADED(0);
}

CASE(a_variable_moves_only_when_told) {
  counter = 50;
#pragma omp target map(tofrom : counter)
  counter++;
  CHECK(counter == 50 && peek(&counter) == 6);
#pragma omp target map(always, tofrom : counter)
  counter++;
  CHECK_EQ(counter, 51);
  poke(&table[3], 9);
#pragma omp target update from(table[3 : 1])
  CHECK_EQ(table[3], 9);
}

CASE(a_variable_cannot_be_deleted) {
  poke(&counter, 8);
#pragma omp target exit data map(from : counter)
#pragma omp target exit data map(delete : counter)
  CHECK(counter == 5 && peek(&counter) == 8);
}

CASE(each_device_has_its_own_copy) {
  int devices = omp_get_num_devices();
  CHECK(devices > 1);
  for (int device = 0; device < devices; device++) {
#pragma omp target device(device)
    counter += device;
  }
  for (int device = 0; device < devices; device++) {
#pragma omp target update from(counter) device(device)
    CHECK_EQ(counter, 5 + device);
  }
}

CASE(a_pointer_variable_is_attached) {
  int values[N], seen = 0;
  count_from(10, values, N);
  cursor = values;
#pragma omp target data map(to : cursor[2 : 4])
  {
    values[3] = 0;
#pragma omp target map(from : seen)
    seen = at_cursor(3);
#pragma omp target update from(cursor)
  }
  CHECK(seen == 13 && cursor == values);
}

CASE(a_link_variable_is_present_only_while_mapped) {
  CHECK(!is_present(linked));
  for (int round = 1; round <= 3; round++) {
    // Each round finds the variable at another device address.
    void *filler = omp_target_alloc(sizeof linked, 0);
    count_from(10 * round, linked, N);
#pragma omp target map(linked)
    linked[0] = linked_at(4);
    CHECK(linked[0] == 10 * round + 4 && !is_present(linked));
    omp_target_free(filler, 0);
  }
}

#if __clang_major__ >= 18
int doubled(int x) { return omp_is_initial_device() ? -1 : 2 * x; }
int squared(int x) { return omp_is_initial_device() ? -1 : x * x; }
#pragma omp declare target to(doubled, squared) indirect

// @needs: clang>=18
CASE(a_pointer_to_an_indirect_function_is_translated) {
  int (*volatile functions[])(int) = {doubled, squared};
  for (int i = 0; i < 2; i++) {
    int (*function)(int) = functions[i], result = 0;
#pragma omp target map(from : result)
    result = function(5);
    CHECK_EQ(result, i ? 25 : 10);
  }
}
#endif
