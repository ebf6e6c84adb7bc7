// Replacing an entry in one of the tables of functions that the dynamic linker has filled in.
#pragma once

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace metalheap::patches {

// Whether the linker has closed that page to writing.
inline bool is_read_only(uintptr_t page) {
  const auto visit = [](dl_phdr_info* library, size_t, void* context) {
    const uintptr_t page = *static_cast<uintptr_t*>(context), size = getpagesize();
    for (int index = 0; index < library->dlpi_phnum; ++index) {
      const ElfW(Phdr)& segment = library->dlpi_phdr[index];
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_GNU_RELRO && start / size <= page / size &&
          page / size < (start + segment.p_memsz) / size) {
        return 1;
      }
    }
    return 0;
  };
  return dl_iterate_phdr(visit, &page) != 0;
}

// False, with nothing changed, if the system forbids it. Other threads may be calling through it.
inline bool replace(void** slot, void* function) {
  const uintptr_t size = getpagesize(), page = reinterpret_cast<uintptr_t>(slot) / size * size;
  if (mprotect(reinterpret_cast<void*>(page), size, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  if (is_read_only(page)) mprotect(reinterpret_cast<void*>(page), size, PROT_READ);
  return true;
}

}  // namespace metalheap::patches
