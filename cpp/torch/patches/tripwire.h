// Tells whether anyone has asked a storage for a mutable pointer. It is set between operators.
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>

namespace metalheap::foresight {

// Before torch 2.13 there is no hook, but such a request ends copy-on-write, and with only one
// sharer that copies nothing. Nobody is told.
template <typename Storage = c10::StorageImpl>
class Tripwire {
 public:
  // Does nothing if something else has the storage's hook.
  void set(Storage& storage, [[maybe_unused]] void (*on_trip)(Storage*)) {
    if constexpr (kHasHook) {
      if (storage.has_materializer()) return;
      storage.set_materializer(on_trip);
      mark_ = &storage;
    } else {
      c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
      if (c10::impl::cow::is_cow_data_ptr(data)) return;
      mark_ = new c10::impl::cow::COWDeleterContext(data.move_context());
      storage.set_data_ptr_noswap({data.get(), mark_, c10::impl::cow::cow_deleter, data.device()});
    }
  }

  bool is_intact(Storage& storage) const {
    if constexpr (kHasHook) {
      return mark_ && storage.has_materializer();
    } else {
      const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
      return c10::impl::cow::is_cow_data_ptr(data) && data.get_context() == mark_;
    }
  }

  // Returns whether it was intact.
  bool lift(Storage& storage) {
    const bool was_intact = is_intact(storage);
    mark_ = nullptr;
    if (!was_intact) return false;
    if constexpr (kHasHook) {
      storage.clear_materializer();
    } else {
      storage.mutable_data_ptr();
    }
    return true;
  }

 private:
  static constexpr bool kHasHook = requires(Storage storage) { storage.has_materializer(); };

  void* mark_ = nullptr;
};

}  // namespace metalheap::foresight
