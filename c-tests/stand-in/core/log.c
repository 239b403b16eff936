// The log and fatal messages. Each line is one append, so threads and processes can share a file.
#include "base.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE_BYTES = 4096 };

static int log_file = -1;

void log_open(void) {
  if (!settings.log) return;
  log_file = open(settings.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (log_file < 0) violation("cannot open STANDIN_LOG=%s: %m", settings.log);
}

void log_line(const char *format, ...) {
  if (log_file < 0) return;
  char line[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  length = MIN(length, LINE_BYTES - 1);
  line[length++] = '\n';
  if (write(log_file, line, length) != length) {
    log_file = -1;
    violation("cannot write STANDIN_LOG=%s: %m", settings.log);
  }
}

void violation(const char *format, ...) {
  char message[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  const char *call = call_name();
  dprintf(STDERR_FILENO, "stand-in: %s%s%s\n", call ?: "", call ? ": " : "", message);
  log_line("# violation %s", message);
  abort();
}

EXPORT void standin_mark(const char *text) { log_line("# mark %s", text); }

const char *hex(char *text, const void *bytes, size_t size) {
  *text = 0;
  for (size_t i = 0; i < size; i++) sprintf(text + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
  return text;
}

void *zeroed(size_t size) {
  void *memory = calloc(1, size ?: 1);
  if (!memory) violation("the host is out of memory");
  return memory;
}
