# make OUT=DIR, after the stand-in is built there, adds DIR/self-test: for each face the raw-driver
# program and its GPU image, and the twin that both images share.
TOOLS := $(shell ../../../scripts/setup --where)
CLANG := $(TOOLS)/llvm-19/bin/clang -O1 -Wall -Werror
TO := $(OUT)/self-test

all: $(addprefix $(TO)/,cuda hip cuda.image hip.image twin.so)

$(TO)/cuda: FACE := -isystem $(TOOLS)/cuda/include $(OUT)/cuda/libcuda.so.1
$(TO)/hip: FACE := -D__HIP_PLATFORM_AMD__ $(OUT)/hip/libamdhip64.so.6
$(TO)/cuda $(TO)/hip: raw.c driver.h ../stand_in.h | $(TO)
	$(CC) -g -Wall -Werror -pthread $< $(FACE) -ldl -o $@

$(TO)/cuda.image: kernels.c | $(TO)
	$(CLANG) --target=nvptx64-nvidia-cuda -march=sm_90 -Xclang -target-feature -Xclang +ptx80 -S $< -o $@.ptx
	$(TOOLS)/cuda/bin/ptxas -arch=sm_90 $@.ptx -o $@

$(TO)/hip.image: kernels.c | $(TO)
	$(CLANG) --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -fvisibility=protected $< -o $@

$(TO)/twin.so: kernels.c | $(TO)
	$(CLANG) -shared -fPIC -fvisibility=protected $< -o $@

$(TO):
	mkdir -p $@

.PHONY: all
