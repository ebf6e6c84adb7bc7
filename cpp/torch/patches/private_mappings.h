// Tells a listener when a library maps a file so that writing to it would take RAM.
//
// The library's own entry for mmap is replaced, so no other's calls are.
#pragma once

#include <dlfcn.h>

#include "../addresses/images_elf.h"
#include "slots.h"

namespace metalheap::patches {

class PrivateMappings {
 public:
  using Listener = void (*)(size_t size);

  // `code` is any address in the library. False if it failed.
  static bool install(const void* code, Listener listener) {
    Dl_info info;
    link_map* library = nullptr;
    if (!dladdr1(code, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP)) return false;
    listener_ = listener;
    bool has_replaced = false;
    addresses::read_imports(library->l_addr, library->l_ld,
                            [&](std::string_view name, void** slot) {
                              if (name != "mmap" && name != "mmap64") return;
                              has_replaced |= replace(slot, reinterpret_cast<void*>(&map));
                            });
    return has_replaced;
  }

 private:
  static void* map(void* wanted, size_t size, int access, int flags, int file, off_t offset) {
    void* const address = mmap(wanted, size, access, flags, file, offset);
    const bool is_private_file = !(flags & (MAP_SHARED | MAP_ANONYMOUS));
    if (address != MAP_FAILED && is_private_file && access & PROT_WRITE) listener_(size);
    return address;
  }

  static inline Listener listener_ = nullptr;
};

}  // namespace metalheap::patches
