// Finds work on two streams that touches the same memory with nothing to order it.
// A copy's ranges are exact. A kernel's are unknown, so only its launch environment counts.
#include "queue.h"

#include <string.h>

enum { MOST_GAP_BYTES = 4096 };

// Whether everything in `stream` after its first `serial` operations must wait for `earlier`.
static bool waits_for(const Stream *stream, uint64_t serial, const Work *earlier) {
  if (stream == earlier->point.stream) return serial >= earlier->point.serial;
  for (const Work *work = stream->first; work && work->point.serial <= serial; work = work->next)
    if (work->after.stream && waits_for(work->after.stream, work->after.serial, earlier)) return true;
  return false;
}

static bool overlap(Span a, Span b) {
  return a.size && b.size && a.start < b.start + b.size && b.start < a.start + a.size;
}

// A download that merges neighbours also reads the gaps between them, and discards those bytes.
static bool reads_more_than_a_gap(Span read, Span written) {
  bool inside = written.start > read.start && written.start + written.size < read.start + read.size;
  return overlap(read, written) && !(inside && written.size <= MOST_GAP_BYTES);
}

// Two threads may both send the same data to one place.
static bool write_the_same(const Work *a, const Work *b) {
  if (!a->reads.size || !b->reads.size) return false;
  const char *start = MAX(a->writes.start, b->writes.start);
  const char *end = MIN(a->writes.start + a->writes.size, b->writes.start + b->writes.size);
  return !memcmp(a->reads.start + (start - a->writes.start), b->reads.start + (start - b->writes.start), end - start);
}

static const char *conflict(const Work *work, const Work *earlier) {
  if (work->exclusive && work->exclusive == earlier->exclusive) return "shares its launch environment with";
  if (reads_more_than_a_gap(work->reads, earlier->writes)) return "reads what is written by";
  if (reads_more_than_a_gap(earlier->reads, work->writes)) return "overwrites what is read by";
  if (overlap(work->writes, earlier->writes) && !write_the_same(work, earlier)) return "overwrites what is written by";
  return NULL;
}

void races_check(const Stream *stream, const Work *work) {
  if (settings.lax || !work->kind) return;
  for (const Stream *other = streams; other; other = other->next) {
    if (other == stream) continue;
    for (const Work *earlier = other->first; earlier; earlier = earlier->next) {
      const char *how = conflict(work, earlier);
      if (how && !waits_for(stream, stream->queued, earlier))
        violation("missing wait: this %s on stream %d %s an unfinished %s (id %lu) on stream %d", work->kind,
                  stream->number, how, earlier->kind, earlier->id, other->number);
    }
  }
}
