// Twins do not read the structures that LLVM's device runtime shares with the host, so this checks
// them in its place: the launch and device environments, and the constructor tables.
#include "module.h"

#include <stdlib.h>
#include <string.h>

enum { GENERIC = 1 };

// The start of `<kernel>_kernel_environment`, as clang 19 to 22 lay it out.
typedef struct {
  uint8_t state_machine, may_nest, mode;
  int32_t min_threads, max_threads, min_teams, max_teams, reduction_size, reduction_length;
} KernelEnvironment;

typedef struct {
  uint32_t count, round;
  char *reduction_buffer;
} LaunchEnvironment;

// The globals that describe a cubin's constructors or destructors.
typedef struct {
  const char *entry_prefix, *start, *end;
} Table;
static const Table tables[] = {
    [CONSTRUCTORS] = {"__init_array_object_", "__init_array_start", "__init_array_end"},
    [DESTRUCTORS] = {"__fini_array_object_", "__fini_array_start", "__fini_array_end"},
};

// Copies as much of a global as the module has into `value`, and returns how much that is.
static size_t read_global(void *value, size_t size, const Global *global) {
  size_t present = global ? MIN(size, global->size) : 0;
  memset(value, 0, size);
  if (global) memcpy(value, global->start, present);
  return present;
}

static KernelEnvironment environment_of_kernel(const Kernel *kernel) {
  KernelEnvironment environment;
  read_global(&environment, sizeof environment, module_global(kernel->module, kernel->name, "_kernel_environment"));
  return environment;
}

static const Global *device_global(const Module *module) {
  return module_global(module, "__omp_rtl_device_environment", "");
}

DeviceEnvironment environment_of_device(const Module *module) {
  DeviceEnvironment environment;
  read_global(&environment, sizeof environment, device_global(module));
  return environment;
}

bool environment_is_generic(const Kernel *kernel) { return environment_of_kernel(kernel).mode == GENERIC; }

static size_t reduction_bytes(const Kernel *kernel) {
  KernelEnvironment environment = environment_of_kernel(kernel);
  return (size_t)MAX(environment.reduction_size, 0) * MAX(environment.reduction_length, 0);
}

const void *environment_of_launch(const Launch *launch) {
  return reduction_bytes(launch->kernel) ? (const void *)launch->arguments[0] : NULL;
}

static void check_reduction(Launch *launch) {
  const LaunchEnvironment *environment = (const void *)launch->arguments[0];
  size_t size = reduction_bytes(launch->kernel);
  char text[2 * sizeof *environment + 1];
  if (!size) return;
  memory_device_range(environment, sizeof *environment, "launch environment");
  log_line("# launch_environment id=%lu bytes=%s reduction_bytes=%zu", launch->work.id,
           hex(text, environment, sizeof *environment), size);
  if (environment->count || environment->round)
    violation("the launch environment of %s has counters that are not zero", launch->kernel->name);
  work_hold(&launch->work, memory_device_range(environment->reduction_buffer, size, "reduction buffer"));
  memset(environment->reduction_buffer, JUNK, size);
}

static void log_global(const Launch *launch, const char *label, const Global *global) {
  char bytes[sizeof(DeviceEnvironment)], text[2 * sizeof bytes + 1];
  size_t size = read_global(bytes, sizeof bytes, global);
  if (size && settings.log) log_line("# %s id=%lu bytes=%s", label, launch->work.id, hex(text, bytes, size));
}

static void check_indirect_table(const Module *module) {
  DeviceEnvironment environment = environment_of_device(module);
  if (!environment.indirect_count) return;
  memory_device_range(environment.indirect_table, environment.indirect_count * sizeof *environment.indirect_table,
                      "indirect call table");
  for (size_t i = 1; i < environment.indirect_count; i++)
    if (environment.indirect_table[i - 1].host > environment.indirect_table[i].host)
      violation("the indirect call table is not sorted by host address");
}

static bool is_entry(const Global *global, const Table *table) {
  return !strncmp(global->name, table->entry_prefix, strlen(table->entry_prefix));
}

void environment_prepare(Module *module) {
  for (Global *global = module->globals; global; global = global->next)
    if (is_entry(global, &tables[CONSTRUCTORS]) || is_entry(global, &tables[DESTRUCTORS]))
      memcpy(global->start, &global, MIN(sizeof global, global->size));
}

static long priority(const Global *entry) { return atol(strrchr(entry->name, '_') + 1); }

static void check_table(const Module *module, const Table *table) {
  const Global **start, **end;
  read_global(&start, sizeof start, module_global(module, table->start, ""));
  read_global(&end, sizeof end, module_global(module, table->end, ""));
  if (start != end) memory_device_range(start, (char *)end - (char *)start, table->start);
  ptrdiff_t entries = 0;
  for (const Global *global = module->globals; global; global = global->next) {
    if (!is_entry(global, table)) continue;
    if (!memmem(start, (char *)end - (char *)start, &global, sizeof global))
      violation("the table at %s lacks the device's value of %s", table->start, global->name);
    entries++;
  }
  if (entries != end - start) violation("the table at %s has stray entries", table->start);
  for (ptrdiff_t i = 1; i < entries; i++)
    if (priority(start[i - 1]) > priority(start[i]))
      violation("the table at %s is not in rising priority", table->start);
}

void environment_check(Launch *launch) {
  const Kernel *kernel = launch->kernel;
  log_global(launch, "device_environment", device_global(kernel->module));
  log_global(launch, "device_heap", module_global(kernel->module, "__omp_rtl_device_memory_pool", ""));
  check_indirect_table(kernel->module);
  check_reduction(launch);
  if (kernel->role != ORDINARY && !face.runs_constructors) check_table(kernel->module, &tables[kernel->role]);
}
