// For test programs: put a marker line into the stand-in driver's log.
#pragma once

#include <dlfcn.h>
#include <stddef.h>

// Appends "# mark TEXT" to STANDIN_LOG. Does nothing on a real driver, or with none.
static inline void stand_in_mark(const char *text) {
  static const char *const faces[] = {"libcuda.so.1", "libamdhip64.so.6"};
  for (size_t i = 0; i < sizeof faces / sizeof *faces; i++) {
    void *face = dlopen(faces[i], RTLD_LAZY);
    void *mark = face ? dlsym(face, "standin_mark") : NULL;
    if (mark) {
      ((void (*)(const char *))mark)(text);
      return;
    }
  }
}
