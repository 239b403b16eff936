// Assertions for the test programs, for use on the host. The first failure ends the process.
//
// Falling back to the host gives right answers too, so a test must also prove where it ran:
// CHECK_OFFLOADED does. The counters exist only in our library. When CHECK_UNDER_LLVM is set in
// the environment, checks on them are skipped; otherwise their absence is a failure.
#ifndef CHECK_H
#define CHECK_H

#include <dlfcn.h>
#include <ferry.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK_FAIL(format, ...)                                                              \
  (fprintf(stderr, "check failed: %s:%d: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__), \
   fflush(stdout), _exit(1))

#define CHECK(condition) ((condition) ? (void)0 : CHECK_FAIL("%s", #condition))

// For integers, and floating-point values that are exact.
#define CHECK_EQ(actual, expected)                                          \
  do {                                                                      \
    long double actual_ = (actual), expected_ = (expected);                 \
    if (actual_ != expected_)                                               \
      CHECK_FAIL("%s is %.20Lg, not %.20Lg", #actual, actual_, expected_); \
  } while (0)

static inline int under_llvm(void) { return getenv("CHECK_UNDER_LLVM") != NULL; }

// All zero under LLVM.
static inline ferry_stats device_stats(int device) {
  ferry_stats stats;
  memset(&stats, 0, sizeof stats);
  if (under_llvm())
    return stats;
  // A null handle is RTLD_DEFAULT, which has its name only with _GNU_SOURCE.
  int (*get)(int, ferry_stats *) = (int (*)(int, ferry_stats *))dlsym(NULL, "ferry_get_stats");
  if (!get)
    CHECK_FAIL("this process is not running on Ferry");
  CHECK_EQ(get(device, &stats), 0);
  return stats;
}

// A counter of `device` has grown by exactly `expected` since the ferry_stats `before` were taken.
#define CHECK_GREW(device, before, counter, expected)                                 \
  do {                                                                                \
    if (!under_llvm())                                                                \
      CHECK_EQ((int64_t)(device_stats(device).counter - (before).counter), expected); \
  } while (0)

// Our library has run a kernel on `device`. Under LLVM: it exists, and offload is mandatory.
#define CHECK_OFFLOADED(device)                                                                     \
  do {                                                                                              \
    const char *policy_ = getenv("OMP_TARGET_OFFLOAD");                                             \
    if (under_llvm())                                                                               \
      CHECK((device) < omp_get_num_devices() && policy_ && strcmp(policy_, "mandatory") == 0);      \
    else                                                                                            \
      CHECK(device_stats(device).launches > 0);                                                     \
  } while (0)

#endif
