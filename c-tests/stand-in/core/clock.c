// Monotonic time in seconds, for events and for modelled links and kernels.
#include "base.h"

#include <errno.h>
#include <time.h>

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

void sleep_until(double time) {
  struct timespec until = {.tv_sec = time, .tv_nsec = (time - (time_t)time) * 1e9};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {}
}
