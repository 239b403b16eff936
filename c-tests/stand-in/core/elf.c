// Just enough ELF reading for images that a compiler made.
#include "module.h"

#include <string.h>

bool elf_is(const void *bytes, int machine) {
  Elf64_Ehdr header;
  if (memcmp(bytes, ELFMAG, SELFMAG)) return false;
  memcpy(&header, bytes, sizeof header);
  return header.e_machine == machine;
}

size_t elf_size(const void *bytes) {
  Elf64_Ehdr header;
  memcpy(&header, bytes, sizeof header);
  return MAX(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
             header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
}

const Elf64_Ehdr *elf_header(Elf elf) { return (const Elf64_Ehdr *)elf.bytes; }

const Elf64_Shdr *elf_section(Elf elf, size_t index) {
  const Elf64_Ehdr *header = elf_header(elf);
  return index < header->e_shnum ? (const Elf64_Shdr *)(elf.bytes + header->e_shoff) + index : NULL;
}

const Elf64_Phdr *elf_segment(Elf elf, size_t index) {
  const Elf64_Ehdr *header = elf_header(elf);
  return index < header->e_phnum ? (const Elf64_Phdr *)(elf.bytes + header->e_phoff) + index : NULL;
}

const char *elf_section_name(Elf elf, const Elf64_Shdr *section) {
  return elf.bytes + elf_section(elf, elf_header(elf)->e_shstrndx)->sh_offset + section->sh_name;
}

const Elf64_Shdr *elf_section_named(Elf elf, const char *prefix, const char *name) {
  size_t length = strlen(prefix);
  const Elf64_Shdr *section;
  for (size_t i = 0; (section = elf_section(elf, i)); i++) {
    const char *found = elf_section_name(elf, section);
    if (!strncmp(found, prefix, length) && !strcmp(found + length, name)) return section;
  }
  return NULL;
}

SymbolTable elf_symbols_in(Elf elf, const Elf64_Shdr *section) {
  if (!section) return (SymbolTable){0};
  return (SymbolTable){(const Elf64_Sym *)(elf.bytes + section->sh_offset), section->sh_size / sizeof(Elf64_Sym),
                       elf.bytes + elf_section(elf, section->sh_link)->sh_offset};
}

SymbolTable elf_symbols(Elf elf) {
  return elf_symbols_in(elf, elf_section_named(elf, ".symtab", "") ?: elf_section_named(elf, ".dynsym", ""));
}

const Elf64_Sym *elf_definition(Elf elf, const char *name) {
  SymbolTable table = elf_symbols(elf);
  // Backwards, because exported symbols follow local ones, which may share a name.
  for (size_t i = table.count; i--;) {
    const Elf64_Sym *symbol = &table.symbols[i];
    int type = ELF64_ST_TYPE(symbol->st_info);
    if (symbol->st_shndx != SHN_UNDEF && (type == STT_FUNC || type == STT_OBJECT) &&
        !strcmp(table.names + symbol->st_name, name))
      return symbol;
  }
  return NULL;
}

const void *elf_initial_bytes(Elf elf, const Elf64_Sym *symbol) {
  const Elf64_Shdr *section = elf_section(elf, symbol->st_shndx);
  if (section->sh_type == SHT_NOBITS) return NULL;
  return elf.bytes + section->sh_offset + (symbol->st_value - section->sh_addr);
}
