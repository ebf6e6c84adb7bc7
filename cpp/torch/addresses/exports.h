// The entry points that python/metalheap/_torch/patches/addresses.py calls. Include it once, and
// define these two.
#pragma once

#include "../operators/observer.h"
#include "../patches/tensor_access.h"
#include "callers.h"
#include "extensions.h"
#include "loan_exports.h"

namespace metalheap::addresses {

// Whether the storage's address is known to nobody else, so that no other storage can share it.
bool has_private_address(c10::StorageImpl& storage);
// Python has imported a library, which may be one that cannot be followed.
void note_import();

// The listener of patches/storage_methods.cpp. With `only_compares`, the address is wanted just as
// a key, and it says whether another number will do.
METALHEAP_EXPORT bool metalheap_note_storage_method(c10::StorageImpl* storage, bool only_compares) {
  if (only_compares) return has_private_address(*storage);
  patches::TensorAccess::announce(storage, nullptr);
  return false;
}

METALHEAP_EXPORT bool metalheap_hears_access(c10::StorageImpl* storage, void (*body)()) {
  return patches::TensorAccess::hears(storage, body);
}

// `body` looks at the storage, and takes no address.
METALHEAP_EXPORT void metalheap_learn_harmless(c10::StorageImpl* storage, void (*body)()) {
  patches::TensorAccess::hears(storage, body, [] { Callers::all().learn_harmless(); });
}

METALHEAP_EXPORT void metalheap_follow_python(mh_python_frame find) {
  PythonCallers::find_frame = find;
}

METALHEAP_EXPORT void metalheap_follow_new_extensions() {
  Extensions::follow_new();
  note_import();
}

}  // namespace metalheap::addresses
