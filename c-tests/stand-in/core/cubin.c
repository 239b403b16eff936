// Reads a cubin's architecture, and its kernels from their .nv.info sections.
#include "module.h"

#include <stdio.h>
#include <string.h>

enum { IS_KERNEL = 0x10, SIZED_RECORD = 4, MAX_THREADS = 0x05, PARAMETER = 0x17 };

void cubin_device_capability(int *major, int *minor) {
  int sm;
  if (sscanf(device_arch(), "sm_%d", &sm) != 1)
    violation("STANDIN_ARCH=%s is not an architecture such as sm_90", device_arch());
  *major = sm / 10;
  *minor = sm % 10;
}

static bool fits_device(const Elf64_Ehdr *header) {
  int sm = (header->e_ident[EI_ABIVERSION] >= 8 ? header->e_flags >> 8 : header->e_flags) & 0xff;
  int major, minor;
  cubin_device_capability(&major, &minor);
  return sm / 10 == major && sm % 10 <= minor;
}

static void read_attribute(Kernel *kernel, int attribute, const uint32_t *value) {
  if (attribute == MAX_THREADS) kernel->max_threads = MIN(value[0] * value[1] * value[2], kernel->max_threads);
  if (attribute != PARAMETER) return;
  size_t ordinal = value[1] & 0xffff;
  if (ordinal >= MAX_PARAMETERS) violation("%s has too many parameters", kernel->name);
  kernel->parameters[ordinal].offset = value[1] >> 16;
  kernel->parameters[ordinal].size = value[2] >> 18;
  kernel->parameter_count = MAX(kernel->parameter_count, ordinal + 1);
}

// A record is a format byte, an attribute byte, and 16 bits: a value, or the size of one to follow.
static void read_kernel(Elf elf, Kernel *kernel) {
  const Elf64_Shdr *shared = elf_section_named(elf, ".nv.shared.", kernel->name);
  const Elf64_Shdr *info = elf_section_named(elf, ".nv.info.", kernel->name);
  kernel->static_shared = shared ? shared->sh_size : 0;
  for (size_t at = 0; info && at < info->sh_size; at += 4) {
    const uint8_t *record = (const uint8_t *)elf.bytes + info->sh_offset + at;
    if (record[0] != SIZED_RECORD) continue;
    read_attribute(kernel, record[1], (const uint32_t *)(record + 4));
    at += record[2] | record[3] << 8;
  }
  if (!strcmp(kernel->name, "nvptx$device$init")) kernel->role = CONSTRUCTORS;
  if (!strcmp(kernel->name, "nvptx$device$fini")) kernel->role = DESTRUCTORS;
}

Status cubin_read(Image *image) {
  if (!elf_is(image->elf.bytes, EM_CUDA)) return INVALID_IMAGE;
  if (!fits_device(elf_header(image->elf))) return NO_BINARY_FOR_GPU;
  SymbolTable table = elf_symbols(image->elf);
  for (const Elf64_Sym *symbol = table.symbols; symbol < table.symbols + table.count; symbol++) {
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !(symbol->st_other & IS_KERNEL)) continue;
    Kernel *kernel = image_add_kernel(image);
    kernel->name = strdup(table.names + symbol->st_name);
    read_kernel(image->elf, kernel);
  }
  return OK;
}
