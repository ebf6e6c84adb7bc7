// A loaded program or library, as the system's dynamic linker describes it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace metalheap::addresses {

struct Image {
  // `slot` is where the linker put the symbol's address, or null if that is not known.
  using VisitImport = std::function<void(std::string_view symbol, void** slot)>;

  const char* path;
  uintptr_t start, end;
  std::function<void(const VisitImport&)> for_each_import;
};

}  // namespace metalheap::addresses
