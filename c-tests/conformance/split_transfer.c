// With this flag the compiler splits the opening transfer of `target data` into an issue and a
// wait, and moves arithmetic between them.
// @flags: -Xclang -mllvm -Xclang -openmp-hide-memory-transfer-latency
// @link: ferry
// @needs: ferry clang>=19
#include "cases.h"

enum { N = 100000 };
double field[N];

__attribute__((noinline)) void add_to_field(int seed) {
#pragma omp target data map(field)
  {
    int step = (seed * seed + 7) / seed;
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++)
      field[i] += step;
  }
}

CASE(the_kernel_sees_all_the_data) {
  volatile int seed = 1;
  for (int i = 0; i < N; i++)
    field[i] = i;
  add_to_field(seed), add_to_field(seed);
  for (int i = 0; i < N; i++)
    CHECK_EQ(field[i], i + 16);
}
