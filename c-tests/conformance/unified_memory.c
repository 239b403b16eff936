// Under `requires unified_shared_memory`, absent storage is used in place.
// @link: ferry
// @needs: cpu
#pragma omp requires unified_shared_memory

#include "cases.h"

enum { N = 8 };

#pragma omp declare target
int counter = 5;
#pragma omp end declare target

// `is_present` says 0 for storage used in place, so the checks here use addresses.
CASE(mapped_data_is_not_copied) {
  int a[N] = {1};
  uintptr_t at = 0;
  ferry_stats before = device_stats(0);
#pragma omp target map(to : a) map(from : at)
  a[0]++, at = (uintptr_t)a;
  CHECK(a[0] == 2 && at == (uintptr_t)a);
  CHECK_GREW(0, before, bytes_to_device, 0);
  CHECK_GREW(0, before, bytes_from_device, 0);
}

CASE(unmapped_pointers_work) {
  int x = 1, *p = &x, **pp = &p;
#pragma omp target
  ++**pp;
  CHECK_EQ(x, 2);
}

CASE(close_makes_a_real_copy) {
  int a[N] = {1};
#pragma omp target data map(close, tofrom : a)
  {
    CHECK(is_present(a));
#pragma omp target
    a[0]++;
    CHECK_EQ(a[0], 1);
  }
  CHECK_EQ(a[0], 2);
}

CASE(a_member_pointer_is_left_alone) {
  int a[N] = {1};
  struct { int *values; } holder = {a};
#pragma omp target map(holder, holder.values[0 : N])
  holder.values[0]++;
  CHECK(a[0] == 2 && holder.values == a);
}

CASE(a_declared_variable_is_the_hosts) {
  counter = 10;
#pragma omp target
  counter++;
  CHECK_EQ(counter, 11);
}

CASE(use_device_ptr_gives_the_host_address) {
  int a[N], *p = a;
#pragma omp target data map(p[0 : N]) use_device_ptr(p)
  CHECK(p == a);
}

CASE(firstprivate_still_copies) {
  int a[N] = {1}, seen = 0;
#pragma omp target firstprivate(a) map(from : seen)
  seen = ++a[0];
  CHECK(seen == 2 && a[0] == 1);
}

// @needs: ferry
CASE(host_memory_is_accessible) {
  int a[N];
  CHECK(omp_target_is_accessible(a, sizeof a, 0));
}
