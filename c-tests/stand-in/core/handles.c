// The sets of live handles.
#include "base.h"

#include <search.h>
#include <stdlib.h>

static void *live[HANDLE_KINDS];
static size_t counts[HANDLE_KINDS];

static int by_address(const void *a, const void *b) { return (a > b) - (a < b); }

void handle_add(HandleKind kind, void *handle) {
  tsearch(handle, &live[kind], by_address);
  counts[kind]++;
}

void handle_remove(HandleKind kind, void *handle) {
  tdelete(handle_check(kind, handle), &live[kind], by_address);
  counts[kind]--;
}

// glibc shrinks a block where it stands.
void handle_bury(void *handle) { UNUSED void *tombstone = realloc(handle, 1); }

void *handle_check(HandleKind kind, const void *handle) {
  static const char *const names[] = {"context", "stream", "event", "module", "function"};
  if (!tfind(handle, &live[kind], by_address)) violation("%p is not a live %s", handle, names[kind]);
  return (void *)handle;
}

size_t handle_count(HandleKind kind) { return counts[kind]; }
