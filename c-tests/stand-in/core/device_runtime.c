// Makes a twin behave like device code. Its imports from libomp that would give the host's answers
// are replaced here: teams follow the launch's grid and run one after another, parallel regions are
// capped by its block, and device queries read the device environment that the runtime wrote.
#include "module.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// Without a clause, OpenMP lets a device choose. Few are enough to split work, and are quick.
enum { DEFAULT_TEAMS = 16, DEFAULT_THREADS = 2 };
enum { DISTRIBUTE_CHUNKED = 91, DISTRIBUTE_BLOCKED = 92 };

// What the threads of a running kernel share.
typedef struct {
  Module *module;
  const Launch *launch;
  int team, teams, thread_limit;
  bool has_teams_clause;
  void *dynamic_shared;
} Running;

// Stays set in libomp's threads after their part of a region, for the tasks that they then run.
static _Thread_local Running *running;
static _Thread_local const Launch *inside;

static struct {
  int (*global_thread_num)(void *), (*get_max_threads)(void);
  void (*fork_call)(void *, int, Function *, ...);
  void (*push_num_threads)(void *, int, int);
  void (*set_num_threads)(int), (*set_dynamic)(int), (*set_levels)(int), (*set_blocktime)(int);
  void *static_init_4, *static_init_4u, *static_init_8, *static_init_8u;
} libomp;

// libomp enters the loader while it starts up, holding a lock of its own. A library's constructor
// may meanwhile hold the loader's lock and wait for a kernel. So libomp must be started before any
// kernel, and with the loader's lock taken first: dlsym calls this resolver while it holds it.
static Function *resolve_by_starting_libomp(void) {
  libomp.get_max_threads();
  return NULL;
}
EXPORT void standin_start_libomp(void) __attribute__((ifunc("resolve_by_starting_libomp")));

static void start_libomp(void) {
  Dl_info self;
  dladdr(&libomp, &self);
  dlsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "standin_start_libomp");
}

void device_runtime_attach(void *library) {
  void *get_max_threads = dlsym(library, "omp_get_max_threads");
  if (!get_max_threads) return;
  libomp.get_max_threads = get_max_threads;
  start_libomp();
  libomp.global_thread_num = dlsym(library, "__kmpc_global_thread_num");
  libomp.fork_call = dlsym(library, "__kmpc_fork_call");
  libomp.push_num_threads = dlsym(library, "__kmpc_push_num_threads");
  libomp.set_dynamic = dlsym(library, "omp_set_dynamic");
  libomp.set_levels = dlsym(library, "omp_set_max_active_levels");
  libomp.set_blocktime = dlsym(library, "kmp_set_blocktime");
  libomp.static_init_4 = dlsym(library, "__kmpc_for_static_init_4");
  libomp.static_init_4u = dlsym(library, "__kmpc_for_static_init_4u");
  libomp.static_init_8 = dlsym(library, "__kmpc_for_static_init_8");
  libomp.static_init_8u = dlsym(library, "__kmpc_for_static_init_8u");
  libomp.set_num_threads = dlsym(library, "omp_set_num_threads");
}

// Arguments for a function of any number of words. On x86-64 the first six travel in registers and
// a large structure passed after them lies on the stack just where the rest belong.
typedef union {
  uint64_t all[MAX_PARAMETERS + 6];
  struct {
    uint64_t first[6];
    struct Stacked {
      uint64_t words[MAX_PARAMETERS];
    } rest;
  };
} Words;

static void call_with(Function *function, const Words *words) {
  typedef void Wide(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, struct Stacked);
  const uint64_t *first = words->first;
  ((Wide *)function)(first[0], first[1], first[2], first[3], first[4], first[5], words->rest);
}

// An outlined teams or parallel region. Its first two words point to thread numbers.
typedef struct {
  Function *body;
  Running *running;
  Words words;
} Region;

static void capture(Region *region, Function *body, int count, va_list arguments) {
  region->body = body;
  region->running = running;
  for (int i = 0; i < count; i++) region->words.all[i + 2] = va_arg(arguments, uint64_t);
}

static void enter(int *global_thread, int *thread, const Region *region) {
  const Launch *outer = inside;
  Words words = region->words;
  words.all[0] = (uintptr_t)global_thread;
  words.all[1] = (uintptr_t)thread;
  running = region->running;
  inside = running->launch;
  call_with(region->body, &words);
  inside = outer;
}

static void set_num_threads(int count) { libomp.set_num_threads(MIN(count, running->thread_limit)); }

// Gives this thread the settings of a device's initial thread, whatever earlier kernels did.
static void start_team(int team) {
  running->team = team;
  if (running->dynamic_shared) memset(running->dynamic_shared, JUNK, running->launch->geometry.shared);
  if (!libomp.set_num_threads) return;
  set_num_threads(DEFAULT_THREADS);
  libomp.set_dynamic(0);
  libomp.set_levels(1);
  libomp.set_blocktime(0);
}

static void fork_call(void *place, int count, Function *body, ...) {
  Region region;
  va_list arguments;
  va_start(arguments, body);
  capture(&region, body, count, arguments);
  va_end(arguments);
  libomp.fork_call(place, 1, (Function *)enter, &region);
}

static void fork_teams(void *place, int count, Function *body, ...) {
  Region region;
  va_list arguments;
  va_start(arguments, body);
  capture(&region, body, count, arguments);
  va_end(arguments);
  const unsigned *grid = running->launch->geometry.grid;
  int blocks = grid[0] * grid[1] * grid[2];
  running->teams = running->has_teams_clause ? blocks : MIN(blocks, DEFAULT_TEAMS);
  for (int team = 0; team < running->teams; team++) {
    int global_thread = libomp.global_thread_num(place), thread = 0;
    start_team(team);
    enter(&global_thread, &thread, &region);
  }
}

static void push_num_teams(UNUSED void *place, UNUSED int thread, int teams, UNUSED int limit) {
  running->has_teams_clause = teams > 0;
}

static void push_num_threads(void *place, int thread, int count) {
  libomp.push_num_threads(place, thread, MIN(count, running->thread_limit));
}

// This team's first chunk of a `distribute` loop. Clang has normalised the loop to steps of one.
typedef struct {
  __int128 lower, upper, stride;
  bool last;
} Share;

static Share share_of(__int128 lower, __int128 upper, __int128 chunk) {
  __int128 trips = upper - lower + 1;
  if (chunk <= 0) chunk = MAX((trips + running->teams - 1) / running->teams, 1);
  __int128 first = MIN(lower + chunk * running->team, upper + 1);
  return (Share){first, MIN(first + chunk - 1, upper), chunk * running->teams,
                 (trips - 1) / chunk % running->teams == running->team};
}

#define STATIC_INIT(name, Index, Step)                                                                                 \
  static void name(void *place, int thread, int schedule, int *last, Index *lower, Index *upper, Step *stride,         \
                   Step step, Step chunk) {                                                                            \
    if (schedule != DISTRIBUTE_CHUNKED && schedule != DISTRIBUTE_BLOCKED) {                                            \
      ((typeof(&name))libomp.name)(place, thread, schedule, last, lower, upper, stride, step, chunk);                  \
      return;                                                                                                          \
    }                                                                                                                  \
    Share share = share_of(*lower, *upper, schedule == DISTRIBUTE_CHUNKED ? chunk : 0);                                \
    *lower = share.lower;                                                                                              \
    *upper = schedule == DISTRIBUTE_CHUNKED ? (Index)(share.lower + chunk - 1) : (Index)share.upper;                   \
    *stride = share.stride;                                                                                            \
    *last = share.last;                                                                                                \
  }
STATIC_INIT(static_init_4, int32_t, int32_t)
STATIC_INIT(static_init_4u, uint32_t, int32_t)
STATIC_INIT(static_init_8, int64_t, int64_t)
STATIC_INIT(static_init_8u, uint64_t, int64_t)

static int get_team_num(void) { return running->team; }
static int get_num_teams(void) { return running->teams; }
static int get_thread_limit(void) { return running->thread_limit; }
static int get_device_num(void) { return environment_of_device(running->module).device_number; }
static int get_num_devices(void) { return environment_of_device(running->module).device_count; }
static int get_num_procs(void) { return environment_of_device(running->module).parallelism; }
static int is_initial_device(void) { return 0; }
static void *get_dynamic_shared(void) { return running->dynamic_shared; }

static void *indirect_call_lookup(void *host) {
  DeviceEnvironment environment = environment_of_device(running->module);
  for (size_t i = 0; i < environment.indirect_count; i++)
    if (environment.indirect_table[i].host == host) return environment.indirect_table[i].device;
  return host;
}

static int add_destructor(void (*function)(void *), void *object) {
  Twin *twin = running->module->twin;
  Destructor *destructor = zeroed(sizeof *destructor);
  *destructor = (Destructor){function, object, twin->destructors};
  twin->destructors = destructor;
  return 0;
}

Function *device_runtime_replacement(const char *name) {
  static const struct {
    const char *name;
    void *function;
  } replacements[] = {
      {"__cxa_atexit", add_destructor},
      {"__kmpc_for_static_init_4", static_init_4},
      {"__kmpc_for_static_init_4u", static_init_4u},
      {"__kmpc_for_static_init_8", static_init_8},
      {"__kmpc_for_static_init_8u", static_init_8u},
      {"__kmpc_fork_call", fork_call},
      {"__kmpc_fork_teams", fork_teams},
      {"__kmpc_push_num_teams", push_num_teams},
      {"__kmpc_push_num_threads", push_num_threads},
      {"__llvm_omp_indirect_call_lookup", indirect_call_lookup},
      {"llvm_omp_get_dynamic_shared", get_dynamic_shared},
      {"llvm_omp_target_dynamic_shared_alloc", get_dynamic_shared},
      {"omp_get_device_num", get_device_num},
      {"omp_get_initial_device", get_num_devices},
      {"omp_get_num_devices", get_num_devices},
      {"omp_get_num_procs", get_num_procs},
      {"omp_get_num_teams", get_num_teams},
      {"omp_get_team_num", get_team_num},
      {"omp_get_thread_limit", get_thread_limit},
      {"omp_is_initial_device", is_initial_device},
      {"omp_set_num_threads", set_num_threads},
  };
  for (size_t i = 0; i < COUNT(replacements); i++)
    if (!strcmp(name, replacements[i].name)) return (Function *)replacements[i].function;
  return NULL;
}

const Launch *device_runtime_launch(void) { return inside; }

void device_runtime_run(const Launch *launch, bool alone) {
  const Geometry *geometry = &launch->geometry;
  int threads = geometry->block[0] * geometry->block[1] * geometry->block[2];
  if (environment_is_generic(launch->kernel) && threads > face.warp_size) threads -= face.warp_size;
  Running kernel = {
      .module = launch->kernel->module,
      .launch = launch,
      .teams = 1,
      .thread_limit = alone ? 1 : threads,
      .dynamic_shared = geometry->shared ? zeroed(geometry->shared) : NULL,
  };
  Words words;
  memcpy(words.all, launch->arguments, sizeof launch->arguments);
  running = &kernel;
  start_team(0);
  inside = launch;
  call_with(launch->kernel->twin, &words);
  inside = NULL;
  running = NULL;
  free(kernel.dynamic_shared);
}

void device_runtime_run_structors(Module *module, void (*run)(Twin *)) {
  if (!module->twin) return;
  running = &(Running){.module = module, .teams = 1, .thread_limit = 1};
  run(module->twin);
  running = NULL;
}
