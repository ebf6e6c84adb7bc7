// Recomputation's entry points, for an adapter whose tensors never move. Include it once.
#pragma once

#include "../addresses/exports.h"
#include "exports.h"

bool metalheap::addresses::has_private_address(c10::StorageImpl& storage) {
  return recompute::Listener::keep_if_private(storage);
}

void metalheap::addresses::note_import() { recompute::Listener::note_import(); }

namespace metalheap::recompute {

// Once. False if torch's tensors cannot be followed.
inline bool follow_tensors(Backend backend) {
  const c10::DeviceType type = backend.type;
  static const auto is_on_default_stream = backend.is_on_default_stream;
  const auto note_access = [](c10::StorageImpl& storage, const void* site) {
    if (!is_large(storage)) return;
    Listener::note_access({storage, site, is_on_default_stream(storage.device())});
  };
  return Listener::start(std::move(backend)) && patches::TensorAccess::install(type, note_access);
}

}  // namespace metalheap::recompute
