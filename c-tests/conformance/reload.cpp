// A library that offloads is opened and closed, again and again.
// @library: opened
// @needs: ferry
#ifdef AS_LIBRARY
#include <omp.h>

#pragma omp declare target
int calls = 100;
#pragma omp end declare target

// Mapped for as long as the library is loaded.
static struct Weights {
  int *values = new int[32];
  Weights() {
    int *v = values;
    for (int i = 0; i < 32; i++)
      v[i] = i;
#pragma omp target enter data map(to : v[0 : 32]) device(0)
  }
  ~Weights() {
    int *v = values;
#pragma omp target exit data map(delete : v[0 : 32]) device(0)
    delete[] v;
  }
} weights;

// 496 for the weights, plus 101 on the first call after each load.
extern "C" int weigh() {
  int *v = weights.values, total = 0;
#pragma omp target map(present, alloc : v[0 : 32]) map(total) device(0)
  {
    for (int i = 0; i < 32; i++)
      total += v[i];
    total += omp_is_initial_device() ? 0 : ++calls;
  }
  return total;
}

#else
#include "cases.h"

#include <atomic>
#include <thread>

static void *open_and_use() {
  void *library = dlopen(case_argument, RTLD_NOW);
  if (!library)
    CHECK_FAIL("%s", dlerror());
  auto weigh = reinterpret_cast<int (*)()>(dlsym(library, "weigh"));
  CHECK_EQ(weigh(), 597);
  CHECK_EQ(weigh(), 598);
  return library;
}

CASE(each_load_starts_afresh_and_leaves_nothing) {
  for (int lap = 0; lap < 10; lap++)
    dlclose(open_and_use());
  // A device lets go of a closed library at its next construct, outside the loader's lock.
  CHECK(runs_on_device(0));
}

COLD_CASE(devices_first_used_after_a_close_work) {
  for (int lap = 0; lap < 4; lap++) {
    dlclose(open_and_use());
    int device = (lap + 1) % omp_get_num_devices();
    CHECK(runs_on_device(device));
    CHECK_OFFLOADED(device);
  }
}

COLD_CASE(a_library_left_open_is_destroyed_at_exit) {
  open_and_use();
  CHECK_OFFLOADED(0);
}

// The threads' first launches load images while the main thread holds the loader's lock.
COLD_CASE(other_threads_launch_meanwhile) {
  std::atomic<bool> done{false};
  std::thread threads[3];
  for (int i = 0; i < 3; i++)
    threads[i] = std::thread([&done, i] {
      int device = i % omp_get_num_devices();
      do {
        CHECK(runs_on_device(device));
        usleep(50);
      } while (!done);
    });
  for (int lap = 0; lap < 25; lap++)
    dlclose(open_and_use());
  done = true;
  for (auto &thread : threads)
    thread.join();
  CHECK_OFFLOADED(0);
  CHECK_OFFLOADED(1);
}
#endif
