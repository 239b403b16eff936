// A kernel on a CPU device calls a library whose own target region runs on another device.
// @library: linked
// @needs: cpu ferry
#ifdef AS_LIBRARY
#include <omp.h>

// Doubles the values, spoils the device's copy of `input`, and says where it ran.
int double_on(int device, double *values, double *input) {
  int where = -9;
#pragma omp target device(device) map(values[0 : 8]) map(to : input[0 : 1]) map(from : where)
  {
    for (int i = 0; i < 8; i++)
      values[i] *= 2;
    input[0] = -1;
    where = omp_get_device_num();
  }
  return where;
}

#else
#include "cases.h"

#pragma omp declare target
int double_on(int device, double *values, double *input);
#pragma omp end declare target

static void nest(int outer, int inner) {
  double values[8] = {1}, input[1] = {7};
  int seen[3];
#pragma omp target device(outer) map(values, input) map(from : seen)
  {
    seen[0] = omp_get_device_num();
    values[0] += 1;
    seen[1] = double_on(inner, values, input);
    values[0] += 1;
    seen[2] = omp_get_device_num();
  }
  CHECK(seen[0] == outer && seen[1] == inner && seen[2] == outer);
  CHECK(values[0] == 5 && input[0] == 7);
}

COLD_CASE(each_level_knows_its_device) {
  nest(1, 2);
  CHECK_OFFLOADED(1);
  CHECK_OFFLOADED(2);
}

CASE(both_levels_on_one_device) { nest(1, 1); }

CASE(threads_nest_in_opposite_orders) {
#pragma omp parallel num_threads(4)
  for (int round = 0; round < 50; round++)
    nest(omp_get_thread_num() % 2, 1 - omp_get_thread_num() % 2);
}

CASE(from_nowait_regions) {
  double values[12][8], input[1] = {7};
  for (int k = 0; k < 12; k++) {
    double *p = values[k];
    p[0] = k;
#pragma omp target nowait device(k % 2) map(p[0 : 8]) map(to : input)
    double_on(k % 3, p, input);
  }
#pragma omp taskwait
  for (int k = 0; k < 12; k++)
    CHECK_EQ(values[k][0], 2 * k);
}

CASE(from_every_thread_of_a_kernel) {
  double values[16][8] = {{0}}, input[1] = {7};
#pragma omp target teams distribute parallel for device(0) map(values) map(to : input)
  for (int k = 0; k < 16; k++) {
    values[k][0] = k;
    values[k][1] = double_on(1 + k % 2, values[k], input);
  }
  for (int k = 0; k < 16; k++)
    CHECK(values[k][0] == 2 * k && values[k][1] == 1 + k % 2);
}
#endif
