// GPU images, the modules loaded from them, and their x86-64 twins.
// The GPU image alone decides which kernels and globals exist and what shape they have.
#pragma once

#include "queue.h"

#include <elf.h>

// elf.c: a view of a trusted ELF file in memory.
typedef struct {
  const char *bytes;
} Elf;

bool elf_is(const void *bytes, int machine);
size_t elf_size(const void *bytes);
const Elf64_Ehdr *elf_header(Elf elf);
const Elf64_Shdr *elf_section(Elf elf, size_t index);
const Elf64_Phdr *elf_segment(Elf elf, size_t index);
const char *elf_section_name(Elf elf, const Elf64_Shdr *section);
// The section called `prefix` followed by `name`, or NULL.
const Elf64_Shdr *elf_section_named(Elf elf, const char *prefix, const char *name);

typedef struct {
  const Elf64_Sym *symbols;
  size_t count;
  const char *names;
} SymbolTable;
// The full table, or the dynamic one of a stripped file.
SymbolTable elf_symbols(Elf elf);
SymbolTable elf_symbols_in(Elf elf, const Elf64_Shdr *section);
// The function or variable of that name that the file defines, or NULL.
const Elf64_Sym *elf_definition(Elf elf, const char *name);
// A variable's initial bytes, or NULL if they are zeros.
const void *elf_initial_bytes(Elf elf, const Elf64_Sym *symbol);

enum { MAX_PARAMETERS = 512 }; // words, in the 4 KiB that a launch may pass

typedef struct Module Module;
typedef void Function(void);
typedef enum { ORDINARY, CONSTRUCTORS, DESTRUCTORS, ROLES } Role;

typedef struct Kernel {
  char *name;
  Role role;
  size_t parameter_count;
  struct {
    uint16_t offset, size;
  } parameters[MAX_PARAMETERS];
  unsigned max_threads, static_shared, max_dynamic_shared;
  Module *module;
  Function *twin;
  bool probed;
  struct Kernel *next;
} Kernel;

struct Image {
  Elf elf;
  Kernel *kernels;
};
Kernel *image_add_kernel(Image *image);
// cubin.c and code_object.c
Status cubin_read(Image *image);
Status code_object_read(Image *image);
void cubin_device_capability(int *major, int *minor);

typedef struct Global {
  const char *name;
  char *start;
  size_t size;
  bool visible, in_twin;
  Allocation *allocation; // NULL for an alias of another global
  struct Global *next;
} Global;

typedef struct Destructor {
  void (*function)(void *);
  void *object;
  struct Destructor *next;
} Destructor;

// twin.c: a private copy of an x86-64 build of the image's source.
typedef struct {
  Elf elf;
  void *library;
  int file;
  char *base;
  size_t size;
  Destructor *destructors;
} Twin;
// NULL if STANDIN_TWINS has none for this image. Enters the dynamic loader: hold no lock.
Twin *twin_load(const Image *image);
void twin_unload(Twin *twin);
// Where the twin keeps `name`, or NULL. A `size` other than 0 must match.
void *twin_address(const Twin *twin, const char *name, size_t size);
void twin_construct(Twin *twin);
void twin_destruct(Twin *twin);

struct Module {
  Image image;
  const void *callers_image;
  Context *context;
  Twin *twin;
  Global *globals;
  bool has_run[ROLES];
  Allocation *code; // held by unfinished kernels
};

// module.c
Status module_load(void *handle_out, const void *image);
Status module_unload(void *handle);
// Runs the constructors or the destructors. Hold no lock.
void module_run_structors(Module *module, Role role);
Status module_get_kernel(void *handle_out, void *module_handle, const char *name);
Status module_get_global(void *address_out, size_t *size, void *module_handle, const char *name);
// The global called `name` followed by `suffix`, or NULL.
Global *module_global(const Module *module, const char *name, const char *suffix);
// Checks a function handle, and logs it.
Kernel *kernel_named(void *handle);
Status kernel_get_attribute(int *value, int attribute, void *handle);
Status kernel_set_attribute(void *handle, int attribute, int value);
Status kernel_get_parameter(void *handle, size_t index, size_t *offset, size_t *size);

// launch.c
typedef struct {
  unsigned grid[3], block[3], shared;
} Geometry;

typedef struct {
  Work work;
  Kernel *kernel;
  Geometry geometry;
  uint64_t arguments[MAX_PARAMETERS];
} Launch;
Status launch(void *kernel_handle, Geometry geometry, void *stream_handle, void **parameters, void **extra);

// environment.c: what LLVM's device runtime expects of the host.
typedef struct {
  uint32_t debug, device_count, device_number, dynamic_shared;
  uint64_t clock_hz;
  const struct {
    void *host, *device;
  } *indirect_table;
  uint64_t indirect_count, parallelism;
} DeviceEnvironment;
DeviceEnvironment environment_of_device(const Module *module);
// Whether the kernel keeps one warp back to lead the others.
bool environment_is_generic(const Kernel *kernel);
// The launch environment, if the kernel uses one, or NULL.
const void *environment_of_launch(const Launch *launch);
// Checks and logs all that the kernel is about to read.
void environment_check(Launch *launch);
// Gives the constructor and destructor table entries values that environment_check can recognise.
void environment_prepare(Module *module);

// device_runtime.c: makes a twin's OpenMP calls answer as they would on a device.
void device_runtime_attach(void *library);
// What replaces the twin's import of that name, or NULL.
Function *device_runtime_replacement(const char *name);
// Runs the kernel's twin on this thread, and on no other if `alone`.
void device_runtime_run(const Launch *launch, bool alone);
void device_runtime_run_structors(Module *module, void (*run)(Twin *));
// The launch that this thread is running, or NULL.
const Launch *device_runtime_launch(void);

// trap.c
// From now on a crash inside a kernel is a device fault.
void trap_kernel_faults(void);
// Aborts if the kernel follows an argument that points to memory which its device cannot reach.
void trap_unreachable_arguments(const Launch *launch);
