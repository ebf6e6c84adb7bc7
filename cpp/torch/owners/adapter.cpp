// The library that watches torch's operators for `explain`, on every device.
#include "../operators/observer.h"

#include "listener.h"

using metalheap::observer::OwnerListener;

// Null switches it off.
METALHEAP_EXPORT void metalheap_owners_listen(const metalheap::OwnerSource* source) {
  OwnerListener::listen(source);
}

// For mh_set_owner_callbacks, once it has listened.
METALHEAP_EXPORT mh_owner_callback metalheap_owners_callback() {
  return &OwnerListener::owner_of_request;
}

// Brings the account of shared memory up to date, once it has listened.
METALHEAP_EXPORT void metalheap_sweep_shared() { OwnerListener::sweep_shared(); }

// For a Python tensor's `_cdata`.
METALHEAP_EXPORT void* metalheap_block_of(c10::TensorImpl* tensor) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return metalheap::observer::block_of(at::TensorBase(Pointer::reclaim_copy(tensor)));
}
