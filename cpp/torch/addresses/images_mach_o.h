// The loaded images, on macOS.
#pragma once

#include <mach-o/dyld.h>
#include <mach-o/loader.h>
#include <mach-o/nlist.h>

#include <span>

#include "image.h"

namespace metalheap::addresses {

// It differs once an image has been loaded. Python unloads none.
inline uint64_t image_changes() { return _dyld_image_count(); }

template <typename Visit>
void for_each_image(Visit visit) {
  for (uint32_t index = 0; index < _dyld_image_count(); ++index) {
    const auto* header = reinterpret_cast<const mach_header_64*>(_dyld_get_image_header(index));
    const char* path = _dyld_get_image_name(index);
    if (!header || !path) continue;
    const uintptr_t slide = _dyld_get_image_vmaddr_slide(index);
    const segment_command_64 *text = nullptr, *tables = nullptr;
    const symtab_command* symbols = nullptr;
    const auto* next = reinterpret_cast<const char*>(header + 1);
    for (uint32_t count = 0; count < header->ncmds; ++count) {
      const auto* command = reinterpret_cast<const load_command*>(next);
      next += command->cmdsize;
      if (command->cmd == LC_SYMTAB) symbols = reinterpret_cast<const symtab_command*>(command);
      if (command->cmd != LC_SEGMENT_64) continue;
      const auto* segment = reinterpret_cast<const segment_command_64*>(command);
      if (segment->segname == std::string_view(SEG_TEXT)) text = segment;
      if (segment->segname == std::string_view(SEG_LINKEDIT)) tables = segment;
    }
    if (!text) continue;

    const auto for_each_import = [&](const Image::VisitImport& visit) {
      // The system's own libraries know nothing of torch.
      if (!symbols || !tables || header->flags & MH_DYLIB_IN_CACHE) return;
      const uintptr_t file = slide + tables->vmaddr - tables->fileoff;
      const auto* names = reinterpret_cast<const char*>(file + symbols->stroff);
      const auto* first = reinterpret_cast<const nlist_64*>(file + symbols->symoff);
      for (const nlist_64& symbol : std::span(first, symbols->nsyms)) {
        const char* name = names + symbol.n_un.n_strx;
        const bool is_import = (symbol.n_type & (N_STAB | N_TYPE)) == N_UNDF;
        if (is_import && name[0] == '_') visit(name + 1, nullptr);
      }
    };
    visit(Image{path, slide + text->vmaddr, slide + text->vmaddr + text->vmsize, for_each_import});
  }
}

}  // namespace metalheap::addresses
