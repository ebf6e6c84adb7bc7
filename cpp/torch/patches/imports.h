// The symbols that a loaded library takes from others, and the slots through which it calls them.
#pragma once

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace metalheap::patches {

// Calls `visit(name, slot)` for each.
template <typename Visit>
void for_each_import(uintptr_t base, const ElfW(Dyn) * dynamic, const Visit& visit) {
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
    // Those at the front of the first table name no symbol, and can be millions.
    const size_t count = value(size) / sizeof *first;
    const size_t skipped = std::min<size_t>(start == DT_RELA ? value(DT_RELACOUNT) : 0, count);
    for (const ElfW(Rela) & relocation : std::span(first, count).subspan(skipped)) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      visit(std::string_view(names + symbol.st_name),
            reinterpret_cast<void**>(base + relocation.r_offset));
    }
  }
}

}  // namespace metalheap::patches
