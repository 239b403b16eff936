// What a kernel receives other than mapped storage: scalars, private copies and device pointers.
#include "cases.h"

enum { N = 16 };

CASE(scalars_arrive_by_value) {
  signed char tiny = -3;
  unsigned short small = 65535;
  int64_t wide = INT64_MIN + 1;
  float single = 1.5f;
  double twice = -0x1p100;
  _Bool flag = 1;
  int same = 0;
#pragma omp target map(from : same)
  {
    same = tiny == -3 && small == 65535 && wide == INT64_MIN + 1 && single == 1.5f && twice == -0x1p100 && flag;
    wide = 0;
  }
  CHECK(same && wide == INT64_MIN + 1);
}

CASE(defaultmap_brings_scalars_back) {
  int x = 1;
#pragma omp target defaultmap(tofrom : scalar)
  x++;
  CHECK_EQ(x, 2);
}

CASE(a_kernel_can_have_no_arguments) {
  ferry_stats before = device_stats(0);
#pragma omp target
  {}
  CHECK_GREW(0, before, launches, 1);
}

#define EIGHT(f, p) f(p##0) f(p##1) f(p##2) f(p##3) f(p##4) f(p##5) f(p##6) f(p##7)
#define FORTY(f) EIGHT(f, a) EIGHT(f, b) EIGHT(f, c) EIGHT(f, d) EIGHT(f, e)
#define DECLARE(name) uint64_t name = ++next;
#define FOLD(name) hash = hash * 31 + name;

// Odd and even counts, on both sides of the six that travel in registers.
CASE(arguments_keep_their_order) {
  uint64_t next = 0, hash = 0, results[4];
  FORTY(DECLARE)
#pragma omp target map(from : results[0 : 1])
  results[0] = ((a0 * 10 + a1) * 10 + a2) * 10 + a3;
#pragma omp target map(from : results[1 : 1])
  results[1] = (((a0 * 10 + a1) * 10 + a2) * 10 + a3) * 10 + a4;
#pragma omp target map(from : results[2 : 1])
  results[2] = ((((a0 * 10 + a1) * 10 + a2) * 10 + a3) * 10 + a4) * 10 + a5;
#pragma omp target map(from : results[3 : 1])
  {
    FORTY(FOLD)
    results[3] = hash;
  }
  FORTY(FOLD)
  CHECK(results[0] == 1234 && results[1] == 12345 && results[2] == 123456 && results[3] == hash);
}

CASE(firstprivate_copies_in_and_never_back) {
  char odd[3] = {1, 2, 3};
  double aligned[2] = {4, 5};
  int large[3000], total = 0;
  count_from(0, large, 3000);
#pragma omp target firstprivate(odd, aligned, large) map(from : total)
  {
    total = odd[2] + aligned[1] + large[2999];
    odd[2] = aligned[1] = large[2999] = 0;
  }
  CHECK_EQ(total, 3007);
  CHECK(odd[2] == 3 && aligned[1] == 5 && large[2999] == 2999 && !is_present(large));
}

CASE(private_copies_ignore_a_mapping) {
  int a[N] = {1}, b[N] = {2}, seen = 0;
#pragma omp target data map(to : a, b)
  {
    a[0] = 10;
#pragma omp target firstprivate(a) private(b) map(from : seen)
    seen = a[0], a[0] = b[0] = -1;
    CHECK(seen == 10 && peek(a) == 1 && peek(b) == 2);
  }
}

CASE(a_variable_length_array_is_mapped_whole) {
  volatile int length = 5;
  int n = length, grid[n][n + 1];
  memset(grid, 0, sizeof grid);
#pragma omp target
  grid[n - 1][n] = 9;
  CHECK_EQ(grid[4][5], 9);
}

static int read_device(const int *device_address) {
  int value = -1;
  CHECK_EQ(omp_target_memcpy(&value, device_address, sizeof value, 0, 0, omp_get_initial_device(), 0), 0);
  return value;
}

CASE(is_device_ptr_is_passed_untouched) {
  int *block = omp_target_alloc(N * sizeof(int), 0), *inside = block + 3;
#pragma omp target is_device_ptr(inside)
  inside[1] = 42;
  CHECK_EQ(read_device(block + 4), 42);
  omp_target_free(block, 0);
}

CASE(use_device_ptr_gives_the_device_address) {
  int a[N], *p = a + 2;
  count_from(0, a, N);
#pragma omp target data map(to : a)
#pragma omp target data use_device_ptr(p)
  {
    CHECK(p != a + 2);
    CHECK_EQ(read_device(p), 2);
  }
  CHECK(p == a + 2);
}

CASE(use_device_ptr_sees_the_map_beside_it) {
  int a[N], *p = a;
  count_from(0, a, N);
#pragma omp target data map(p[4 : 4]) use_device_ptr(p)
  {
    CHECK_EQ(read_device(p + 5), 5);
#pragma omp target is_device_ptr(p)
    p[6] = -1;
  }
  CHECK_EQ(a[6], -1);
}

CASE(use_device_ptr_keeps_an_unmapped_pointer) {
  int x, *p = &x;
#pragma omp target data use_device_ptr(p)
  CHECK(p == &x);
}

CASE(use_device_addr_gives_the_device_address) {
  int a[N], x = 77, *host_a = a, *host_x = &x;
  count_from(0, a, N);
#pragma omp target data map(to : a, x)
#pragma omp target data use_device_addr(a, x)
  {
    CHECK(a != host_a && &x != host_x);
    CHECK(read_device(&a[3]) == 3 && read_device(&x) == 77);
  }
}

// @needs: clang>=17
CASE(has_device_addr_is_passed_untouched) {
  int a[N] = {0};
#pragma omp target data map(a)
#pragma omp target data use_device_addr(a)
#pragma omp target has_device_addr(a)
  a[3] = 42;
  CHECK_EQ(a[3], 42);
}
