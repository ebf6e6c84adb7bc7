// What recomputation needs from a device's adapter.
#pragma once

#include <c10/core/StorageImpl.h>

#include <vector>

#include "../operators/tensors.h"
#include "bytes.h"
#include "metalheap.h"

namespace metalheap::recompute {

// Any storage up to this size is copied into the recipes that take it, and is never dropped.
constexpr int64_t kLargestCopied = 128 << 10;

inline bool is_large(const c10::StorageImpl& storage) {
  return storage.sym_nbytes().maybe_as_int() > kLargestCopied;
}

struct Backend {
  c10::DeviceType type;
  // By device.
  std::vector<mh_allocator*> heaps;
  // That of the adapter's own blocks.
  c10::DeleterFnPtr deleter;
  // Each takes the other's memory, or lack of it.
  void (*swap)(c10::StorageImpl&, c10::StorageImpl&) = [](c10::StorageImpl& a,
                                                          c10::StorageImpl& b) {
    std::swap(a._mutable_data_ptr_no_checks(), b._mutable_data_ptr_no_checks());
  };
  // Everything is recorded and replayed there, so that the device itself keeps it in order.
  bool (*is_on_default_stream)(c10::Device) = [](c10::Device) { return true; };
  // Whether an operator has done its work when it returns.
  bool is_timed = false;
  // Whether this thread can run an operator just now.
  bool (*can_run)() = [] { return true; };
  // In the default stream's order, which is the current one.
  c10::Storage (*copy)(const c10::Storage&) = &copy_of;

  bool follows(const c10::StorageImpl* storage) const {
    return storage && storage->device_type() == type && is_large(*storage);
  }

  bool owns(c10::StorageImpl& storage) const { return operators::owns_block(storage, deleter); }
};

}  // namespace metalheap::recompute
