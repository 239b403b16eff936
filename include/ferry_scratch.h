/* Scratch memory for code inside target regions, in place of malloc and free.
 *
 * The host reserves an arena once. Each device thread owns one slice of it, and
 * uses it as a stack, with no lock. This header is plain OpenMP for clang: it
 * needs no library, and works on CPU devices and GPUs, in C and C++.
 *
 *   ferry_scratch arena;
 *   ferry_scratch_reserve(&arena, device, teams, threads, 4096);
 *   #pragma omp target teams distribute parallel for num_teams(teams) thread_limit(threads) map(to: arena)
 *   for (int i = 0; i < n; i++) {
 *     ferry_scratch_frame frame = ferry_scratch_begin(&arena);
 *     double *work = (double *)ferry_scratch_take(&frame, length[i] * sizeof *work);
 *     if (work) ...
 *     ferry_scratch_reset(&frame);
 *   }
 *   if (ferry_scratch_release(&arena) != 0) ...
 *
 * An arena serves one kernel at a time, on the device that it was reserved for.
 * The host's functions return 0, or -1 after they have printed the reason.
 */
#ifndef FERRY_SCRATCH_H
#define FERRY_SCRATCH_H

#include <omp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Every block is aligned to this, and takes a multiple of it. */
#define FERRY_SCRATCH_ALIGNMENT ((size_t)16)
/* No two threads write to one cache line. */
#define FERRY_SCRATCH_LINE ((size_t)64)

/* The fields of all three types are private. */

/* On the device, and written only when a request fails. */
typedef struct ferry_scratch_faults {
  size_t wanted;         /* the most that a thread would have held */
  size_t teams, threads; /* the counts that would have given every thread a slice */
  size_t nested;         /* threads came from two levels of parallelism */
} ferry_scratch_faults;

typedef struct ferry_scratch {
  ferry_scratch_faults *faults; /* the start of the allocation */
  char *tops;                   /* a line for each thread, which holds the bytes that it has taken */
  char *slices;
  size_t capacity, stride;
  int device, teams, threads;
} ferry_scratch;

/* One thread's use of its slice. */
typedef struct ferry_scratch_frame {
  ferry_scratch_faults *faults;
  size_t *top; /* null: this thread has no slice */
  char *slice;
  size_t capacity, start;
} ferry_scratch_frame;

/* OpenMP 5.1 brought the first form, and 5.2 deprecates the second. */
#if _OPENMP >= 202011
#pragma omp begin declare target
#else
#pragma omp declare target
#endif

static inline size_t ferry_scratch_round_(size_t bytes, size_t unit) { return (bytes + unit - 1) & ~(unit - 1); }

static inline void ferry_scratch_note_(size_t *fault, size_t value) { __atomic_fetch_max(fault, value, __ATOMIC_RELAXED); }

/* The caller's number in its team, or -1 if it has no single one. In a nested
 * region that runs on one thread, omp_get_thread_num is 0 for everyone. */
static inline int ferry_scratch_thread_(void) {
  int levels = omp_get_level(), thread = 0, active = 0;
  if (levels <= 1)
    return omp_get_thread_num();
  for (int level = 1; level <= levels; level++) {
    active += omp_get_team_size(level) > 1;
    thread += omp_get_ancestor_thread_num(level);
  }
  return active > 1 ? -1 : thread;
}

/* Starts a frame on the calling thread's slice, above whatever its callers hold.
 * Only that thread may use the frame. */
static inline ferry_scratch_frame ferry_scratch_begin(const ferry_scratch *arena) {
  ferry_scratch_frame frame = {arena->faults, NULL, NULL, arena->capacity, 0};
  int team = omp_get_team_num(), thread = ferry_scratch_thread_();
  if (!arena->faults)
    return frame;
  if (thread < 0) {
    ferry_scratch_note_(&arena->faults->nested, 1);
  } else if (team >= arena->teams || thread >= arena->threads) {
    ferry_scratch_note_(&arena->faults->teams, (size_t)team + 1);
    ferry_scratch_note_(&arena->faults->threads, (size_t)thread + 1);
  } else {
    size_t owner = (size_t)team * (size_t)arena->threads + (size_t)thread;
    frame.top = (size_t *)(void *)(arena->tops + owner * FERRY_SCRATCH_LINE);
    frame.slice = arena->slices + owner * arena->stride;
    frame.start = *frame.top;
  }
  return frame;
}

/* `bytes` bytes that are not initialised, or null if they do not fit. The host
 * learns of a failure from ferry_scratch_check or ferry_scratch_release. */
static inline void *ferry_scratch_take(const ferry_scratch_frame *frame, size_t bytes) {
  if (!frame->top)
    return NULL;
  size_t used = *frame->top;
  if (bytes > frame->capacity - used) {
    ferry_scratch_note_(&frame->faults->wanted, bytes > SIZE_MAX - used ? SIZE_MAX : used + bytes);
    return NULL;
  }
  *frame->top = used + ferry_scratch_round_(bytes, FERRY_SCRATCH_ALIGNMENT);
  return frame->slice + used;
}

/* Gives back all that the thread took since the frame began. The frame can be used again. */
static inline void ferry_scratch_reset(const ferry_scratch_frame *frame) {
  if (frame->top)
    *frame->top = frame->start;
}

#pragma omp end declare target

#define FERRY_SCRATCH_FAIL_(format, ...) (fprintf(stderr, "ferry: error: scratch arena: " format "\n", __VA_ARGS__), -1)

static inline int ferry_scratch_clear_(void *on_device, size_t bytes, int device) {
  void *zeros = calloc(1, bytes);
  int failed = !zeros || omp_target_memcpy(on_device, zeros, bytes, 0, 0, device, omp_get_initial_device());
  free(zeros);
  return failed ? FERRY_SCRATCH_FAIL_("cannot clear %zu bytes on device %d", bytes, device) : 0;
}

/* Reserves `bytes_per_thread` for each of `teams` times `threads` threads. Give
 * kernels the same counts in num_teams and thread_limit. */
static inline int ferry_scratch_reserve(ferry_scratch *arena, int device, int teams, int threads,
                                        size_t bytes_per_thread) {
  const size_t line = FERRY_SCRATCH_LINE, owners = (size_t)teams * (size_t)threads;
  ferry_scratch made = {NULL, NULL, NULL, 0, 0, device, teams, threads};
  *arena = made;
  if (teams < 1 || threads < 1)
    return FERRY_SCRATCH_FAIL_("%d teams of %d threads: both counts must be positive", teams, threads);
  char *block = NULL;
  const size_t most = SIZE_MAX / 2 / owners;
  if (most >= 2 * line && bytes_per_thread <= most - 2 * line) {
    made.capacity = ferry_scratch_round_(bytes_per_thread, FERRY_SCRATCH_ALIGNMENT);
    made.stride = ferry_scratch_round_(bytes_per_thread, line);
    block = (char *)omp_target_alloc(2 * line + owners * (line + made.stride), device);
  }
  if (!block)
    return FERRY_SCRATCH_FAIL_("device %d has no room for %zu bytes for each of %zu threads", device,
                               bytes_per_thread, owners);
  made.faults = (ferry_scratch_faults *)(void *)block;
  made.tops = block + line + (-(uintptr_t)block & (line - 1));
  made.slices = made.tops + owners * line;
  if (ferry_scratch_clear_(block, (size_t)(made.slices - block), device) != 0) {
    omp_target_free(block, device);
    return -1;
  }
  *arena = made;
  return 0;
}

/* Reports the requests that failed since the last check. No kernel may be using the arena. */
static inline int ferry_scratch_check(const ferry_scratch *arena) {
  ferry_scratch_faults faults;
  int device = arena->device, result = 0;
  if (!arena->faults || omp_target_memcpy(&faults, arena->faults, sizeof faults, 0, 0, omp_get_initial_device(), device))
    return FERRY_SCRATCH_FAIL_("it is not reserved on device %d", device);
  if (faults.wanted)
    result = FERRY_SCRATCH_FAIL_("overflow on device %d: a thread wanted %zu bytes and has %zu; "
                                 "reserve more, or look for a missing ferry_scratch_reset",
                                 device, faults.wanted, arena->capacity);
  if (faults.teams)
    result = FERRY_SCRATCH_FAIL_("a kernel on device %d ran at least %zu teams of %zu threads, but there are slices "
                                 "for %d of %d; give it num_teams and thread_limit",
                                 device, faults.teams, faults.threads, arena->teams, arena->threads);
  if (faults.nested)
    result = FERRY_SCRATCH_FAIL_("a kernel on device %d used it from nested parallel regions; "
                                 "give all but one level num_threads(1)", device);
  if (result != 0)
    ferry_scratch_clear_(arena->faults, sizeof faults, device);
  return result;
}

/* Checks the arena, and frees it either way. */
static inline int ferry_scratch_release(ferry_scratch *arena) {
  int result = ferry_scratch_check(arena);
  if (arena->faults)
    omp_target_free(arena->faults, arena->device);
  arena->faults = NULL;
  return result;
}

#undef FERRY_SCRATCH_FAIL_

#endif
