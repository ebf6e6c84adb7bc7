// The loaded images, on Linux.
#pragma once

#include <link.h>

#include <algorithm>
#include <span>

#include "image.h"

namespace metalheap::addresses {

// It differs once an image has been loaded or unloaded.
inline uint64_t image_changes() {
  uint64_t changes = 0;
  const auto count = [](dl_phdr_info* first, size_t, void* changes) {
    *static_cast<uint64_t*>(changes) = first->dlpi_adds + first->dlpi_subs;
    return 1;
  };
  dl_iterate_phdr(count, &changes);
  return changes;
}

inline void read_imports(uintptr_t base, const ElfW(Dyn) * dynamic,
                         const Image::VisitImport& visit) {
  const auto value = [dynamic](ElfW(Sxword) tag) {
    const ElfW(Dyn)* entry = dynamic;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
  };
  // Some linkers leave these as offsets.
  const auto address = [&](ElfW(Sxword) tag) {
    return value(tag) + (value(tag) < base ? base : 0);
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  for (const auto& [start, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    const auto* first = reinterpret_cast<const ElfW(Rela)*>(address(start));
    const size_t count = value(size) / sizeof *first;
    // Those at the front of the first table name no symbol, and can be millions.
    const size_t skipped = std::min<size_t>(start == DT_RELA ? value(DT_RELACOUNT) : 0, count);
    for (const ElfW(Rela) & relocation : std::span(first, count).subspan(skipped)) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      visit(names + symbol.st_name, reinterpret_cast<void**>(base + relocation.r_offset));
    }
  }
}

template <typename Visit>
void for_each_image(Visit visit) {
  const auto each = [](dl_phdr_info* info, size_t, void* visit) {
    const ElfW(Dyn)* dynamic = nullptr;
    Image image{info->dlpi_name, UINTPTR_MAX, 0, [&](const Image::VisitImport& visit) {
                  if (dynamic) read_imports(info->dlpi_addr, dynamic, visit);
                }};
    for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      const uintptr_t start = info->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) dynamic = reinterpret_cast<const ElfW(Dyn)*>(start);
      if (segment.p_type != PT_LOAD) continue;
      image.start = std::min(image.start, start);
      image.end = std::max(image.end, start + segment.p_memsz);
    }
    (*static_cast<Visit*>(visit))(image);
    return 0;
  };
  dl_iterate_phdr(each, &visit);
}

}  // namespace metalheap::addresses
