// A device's constructor needs the loader, whose lock another thread holds while it offloads.
// @library: opened
// @needs: cpu ferry clang>=18
#include "check.h"

enum { DEVICE_IS_STARTING = 1, LIBRARY_IS_OPENING };

// The program, its device image and the library share no variable, so the environment gives its address.
#pragma omp declare target
static int *stage() { return reinterpret_cast<int *>(strtoul(getenv("CHECK_STAGE"), nullptr, 10)); }

inline void wait_for(int wanted) {
  while (__atomic_load_n(stage(), __ATOMIC_ACQUIRE) < wanted)
    usleep(200);
}
#pragma omp end declare target

#ifdef AS_LIBRARY
__attribute__((constructor)) static void offload_while_opening() {
  __atomic_store_n(stage(), LIBRARY_IS_OPENING, __ATOMIC_RELEASE);
  int on_device = 0;
#pragma omp target device(0) map(from : on_device)
  on_device = !omp_is_initial_device();
  CHECK(on_device);
}

#else
#include "cases.h"

#include <string>
#include <thread>

#pragma omp declare target
struct UsesTheLoader {
  void *found = nullptr;
  UsesTheLoader() {
    if (omp_is_initial_device())
      return;
    __atomic_fetch_add(stage(), DEVICE_IS_STARTING, __ATOMIC_RELEASE);
    wait_for(LIBRARY_IS_OPENING);
    found = dlsym(RTLD_DEFAULT, "puts");
  }
} uses_the_loader;
#pragma omp end declare target

COLD_CASE(a_library_constructor_offloads_while_the_device_starts) {
  static int shared_stage;
  setenv("CHECK_STAGE", std::to_string(reinterpret_cast<uintptr_t>(&shared_stage)).c_str(), 1);
  std::thread opener([] {
    wait_for(DEVICE_IS_STARTING);
    CHECK(dlopen(case_argument, RTLD_NOW));
  });
  bool was_constructed = false;
#pragma omp target device(0) map(from : was_constructed)
  was_constructed = uses_the_loader.found;
  opener.join();
  CHECK(was_constructed);
  CHECK_OFFLOADED(0);
}
#endif
