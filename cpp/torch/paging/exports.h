// The entry points that python/metalheap/_torch/patches/addresses.py calls, in an adapter that has
// started the listener. Include it once.
#pragma once

#include "listener.h"

namespace metalheap::paging {

// The listener of patches/storage_methods.cpp. With `only_compares`, the address is wanted just as a
// key, and it says whether the storage can still move.
METALHEAP_EXPORT bool metalheap_note_storage_method(c10::StorageImpl* storage, bool only_compares) {
  if (only_compares) return Listener::storages().can_move(*storage);
  patches::TensorAccess::announce(storage, nullptr);
  return false;
}

METALHEAP_EXPORT bool metalheap_hears_access(c10::StorageImpl* storage, void (*body)()) {
  return patches::TensorAccess::hears(storage, body);
}

// `body` looks at the storage, and takes no address.
METALHEAP_EXPORT void metalheap_learn_harmless(c10::StorageImpl* storage, void (*body)()) {
  patches::TensorAccess::hears(storage, body, [] { Listener::callers().learn_harmless(); });
}

METALHEAP_EXPORT void metalheap_follow_new_extensions() { Listener::follow_new_extensions(); }

METALHEAP_EXPORT void metalheap_set_foresight(bool is_wanted) {
  Listener::storages().enable(is_wanted);
}

}  // namespace metalheap::paging
