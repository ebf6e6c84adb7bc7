// Replacing an entry in one of the tables of functions that the dynamic linker has filled in.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

#ifdef __APPLE__
#include <mach/mach.h>
#else
#include <link.h>
#endif

namespace metalheap::patches {

#ifdef __APPLE__

// False, with nothing changed, if the system forbids it. Other threads may be calling through it.
inline bool replace(void** slot, void* function) {
  // Without a copy, the page's highest protection may not allow writing.
  const vm_prot_t access = VM_PROT_READ | VM_PROT_WRITE | VM_PROT_COPY;
  const auto address = reinterpret_cast<vm_address_t>(slot);
  if (vm_protect(mach_task_self(), address, sizeof *slot, false, access) != KERN_SUCCESS)
    return false;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  return true;
}

#else

// Whether the linker has closed that page to writing.
inline bool is_read_only(uintptr_t page) {
  const auto visit = [](dl_phdr_info* library, size_t, void* context) {
    const uintptr_t page = *static_cast<uintptr_t*>(context), size = getpagesize();
    for (int index = 0; index < library->dlpi_phnum; ++index) {
      const ElfW(Phdr) & segment = library->dlpi_phdr[index];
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

#endif

// Replaces a virtual method for the whole of the sample's class.
template <typename Member, typename Function>
bool wrap(const void* sample, Member member, Function& original, Function wrapper) {
  // The Itanium ABI gives a virtual method's offset, and marks it in the low bit of one word.
  struct {
    size_t offset, adjustment;
  } words;
  std::memcpy(&words, &member, sizeof words);
  if (((words.offset | words.adjustment) & 1) == 0) return false;
  void** const slot = *static_cast<void** const*>(sample) + words.offset / sizeof(void*);
  original = reinterpret_cast<Function>(*slot);
  return replace(slot, reinterpret_cast<void*>(wrapper));
}

}  // namespace metalheap::patches
