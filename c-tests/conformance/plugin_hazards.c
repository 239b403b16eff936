// What a closed library leaves behind.
// @library: opened
// @needs: ferry
#ifdef AS_LIBRARY

static int table[64];

// Maps the table and never ends the mapping, as many libraries do.
int set_up_and_read(int value) {
  table[0] = value;
#pragma omp target enter data map(to : table) device(0)
  int seen = 0;
#pragma omp target map(from : seen) device(0)
  seen = table[0];
  return seen;
}

#else
#include "cases.h"

CASE(mappings_of_a_librarys_own_data_end_with_it) {
  for (int lap = 1; lap <= 6; lap++) {
    void *library = dlopen(case_argument, RTLD_NOW);
    CHECK(library);
    CHECK_EQ(((int (*)(int))dlsym(library, "set_up_and_read"))(lap), lap);
    dlclose(library);
  }
  CHECK(runs_on_device(0));
}
#endif
