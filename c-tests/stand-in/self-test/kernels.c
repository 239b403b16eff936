// Plain kernels, built for each GPU and, as their own twin, for x86-64.
#if defined __NVPTX__
#define KERNEL __attribute__((nvptx_kernel))
#elif defined __AMDGPU__
#define KERNEL __attribute__((amdgpu_kernel))
#else
#define KERNEL
#endif

int counter = 41;

KERNEL void add(int *values, long count, long amount) {
  for (long i = 0; i < count; i++) values[i] += amount;
  counter++;
}

// Has what marks an OpenMP kernel with a reduction: 1024 slots of 8 bytes.
const int reduce_kernel_environment[12] = {[5] = 8, [6] = 1024};

KERNEL void reduce(void *launch_environment) { (void)launch_environment; }
