// Events: named points in streams, with the time at which each was reached.
#include "queue.h"

#include <string.h>

enum { DISABLE_TIMING = 2, INVALID_HANDLE = 400 }; // the same in both APIs

typedef struct {
  Context *context;
  int number;
  bool timed;
  Point point; // of the latest record
  double time;
} Event;

typedef struct {
  Work work;
  Event *event;
} Record;

static Event *event_named(void *handle) {
  Event *event = handle_check(EVENT, handle);
  call_detail("event=%d", event->number);
  return event;
}

Status event_create(void *handle_out, unsigned flags) {
  static int created;
  Event *event = zeroed(sizeof *event);
  *event = (Event){.context = context_in_use(), .number = ++created};
  event->timed = !(flags & DISABLE_TIMING);
  handle_add(EVENT, event);
  call_detail("device=%d event=%d flags=%u", event->context->device->number, event->number, flags);
  memcpy(handle_out, &event, sizeof event);
  return OK;
}

Status event_destroy(void *handle) {
  handle_remove(EVENT, event_named(handle));
  return OK;
}

static void stamp(Work *work) {
  Event *event = ((Record *)work)->event;
  pthread_mutex_lock(&driver_lock);
  if (event->point.stream == work->point.stream && event->point.serial == work->point.serial) event->time = now();
  pthread_mutex_unlock(&driver_lock);
}

Status event_record(void *handle, void *stream_handle) {
  Stream *stream = stream_named(stream_handle);
  Event *event = event_named(handle);
  if (event->context != stream->context && !settings.lax)
    violation("the event and the stream belong to different contexts");
  Record *record = zeroed(sizeof *record);
  *record = (Record){{.run = event->timed ? stamp : NULL}, event};
  event->point = queue_submit(stream, &record->work);
  return stream->context->device->fault;
}

Status event_query(void *handle) { return queue_query(event_named(handle)->point); }

Status event_synchronize(void *handle) { return queue_wait(event_named(handle)->point); }

Status event_elapsed(float *milliseconds, void *start_handle, void *end_handle) {
  Event *start = handle_check(EVENT, start_handle), *end = handle_check(EVENT, end_handle);
  if (!start->timed || !end->timed || !start->point.stream || !end->point.stream) return INVALID_HANDLE;
  return queue_query(start->point) ?: queue_query(end->point) ?: ANSWER(milliseconds, (end->time - start->time) * 1e3);
}

Status event_await(void *stream_handle, void *handle) {
  Stream *stream = stream_named(stream_handle);
  queue_submit_wait(stream, event_named(handle)->point);
  return stream->context->device->fault;
}
