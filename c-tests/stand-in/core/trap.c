// Bad memory accesses by kernels.
//
// A twin can reach host memory that a GPU cannot, and passing such an address is legal as long as
// the kernel does not follow it. So a kernel that is given one is first tried in a throwaway copy of
// the process, with the address made invalid.
#include "module.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static const uint64_t POISON = 0xffff800000000000; // turns a user address into a kernel one
enum { FOLLOWED_POISON = 86 };

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL};
static struct sigaction earlier_actions[NSIG];
static bool is_trial;

static void on_fault(int signal, siginfo_t *info, UNUSED void *context) {
  if (is_trial) _exit(((uintptr_t)info->si_addr & POISON) == POISON ? FOLLOWED_POISON : 0);
  const Launch *launch = device_runtime_launch();
  if (!launch) {
    sigaction(signal, &earlier_actions[signal], NULL);
    if (info->si_code <= 0) raise(signal); // sent, so returning would not repeat it
    return;
  }
  queue_abandon((Work *)&launch->work, signal == SIGILL ? LAUNCH_FAILED : ILLEGAL_ADDRESS);
  for (;;) pause();
}

static void install_handlers(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (size_t i = 0; i < COUNT(fault_signals); i++)
    sigaction(fault_signals[i], &action, &earlier_actions[fault_signals[i]]);
}

void trap_kernel_faults(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handlers);
}

// Why the kernel's device cannot reach the address, or NULL.
static const char *unreachable(const Module *module, const char *address) {
  const Twin *twin = module->twin;
  const Device *device = module->context->device;
  if (address >= twin->base && address <= twin->base + twin->size) return NULL;
  const Allocation *allocation = memory_find(address);
  if (allocation && allocation->kind == DEVICE) {
    const Device *owner = allocation->context->device;
    if (owner != device && !device->reaches_peer[owner->number]) return "memory of another device, without peer access";
  }
  return !settings.pageable_access && memory_is_pageable(address) ? "a host pointer, not a device pointer" : NULL;
}

// The copy runs no fork handlers and its parent gets no signal. It may wait for ever on a lock or
// a flag that another thread was to change, so it has limits on time, and then proves nothing.
static bool follows(const Launch *launch, size_t argument) {
  pid_t child = syscall(SYS_clone, 0, NULL, NULL, NULL, 0);
  if (!child) {
    Launch trial = *launch;
    trial.arguments[argument] |= POISON;
    is_trial = true;
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    signal(SIGALRM, SIG_DFL);
    signal(SIGPROF, SIG_DFL);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 300000}, NULL);
    alarm(5);
    device_runtime_run(&trial, true);
    _exit(0);
  }
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, __WCLONE));
  return WIFEXITED(status) && WEXITSTATUS(status) == FOLLOWED_POISON;
}

void trap_unreachable_arguments(const Launch *launch) {
  Kernel *kernel = launch->kernel;
  const char *reasons[MAX_PARAMETERS];
  pthread_mutex_lock(&driver_lock);
  size_t count = kernel->probed ? 0 : kernel->parameter_count;
  for (size_t i = 0; i < count; i++) {
    reasons[i] = unreachable(kernel->module, (const char *)launch->arguments[i]);
    if (reasons[i]) kernel->probed = true;
  }
  pthread_mutex_unlock(&driver_lock);
  for (size_t i = 0; i < count; i++)
    if (reasons[i] && follows(launch, i))
      violation("%s follows its argument %zu, %#lx, which is %s", kernel->name, i, launch->arguments[i], reasons[i]);
}
