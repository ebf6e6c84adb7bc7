// Tells a listener before any code, in any library, gets at a tensor's address.
//
// torch has no hook for a const pointer. But each of a tensor's accessors, inlined or not, first
// makes a virtual call to TensorImpl::has_storage() or TensorImpl::storage(). So those two entries
// of the class's table are replaced.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/TensorBase.h>

#include <atomic>

#include "slots.h"

namespace metalheap::patches {

class TensorAccess {
 public:
  // It runs before the address is read, and may throw. `site` is where the call returns to.
  using Listener = void (*)(c10::StorageImpl& storage, const void* site);

  // Once, for the tensors of one kind of device. False unless every accessor is then heard.
  static bool install(c10::DeviceType type, Listener listener) {
    const at::TensorBase sample = at::detail::empty_cpu({1}, at::kFloat);
    const c10::TensorImpl* inner = sample.unsafeGetTensorImpl();
    type_ = type;
    listener_ = listener;
    return wrap(inner, &c10::TensorImpl::has_storage, has_storage_, &has_storage) &&
           wrap(inner, &c10::TensorImpl::storage, storage_, &storage) && check(sample);
  }

  // Whether `body` is heard to get at the storage. Meanwhile `instead` hears of that, if anyone.
  template <typename Body>
  static bool hears(const c10::StorageImpl* storage, const Body& body,
                    void (*instead)() = nullptr) {
    instead_ = instead;
    is_heard_ = false;
    awaited_ = storage;
    body();
    awaited_ = nullptr;
    return is_heard_;
  }

  // Also for the ways to an address that need no tensor, which have no `site`.
  static void announce(c10::StorageImpl* storage, const void* site) {
    if (!storage) return;
    if (storage == awaited_.load(std::memory_order_relaxed)) [[unlikely]] {
      is_heard_ = true;
      if (instead_) instead_();
    } else if (storage->device_type() == type_) {
      listener_(*storage, site);
    }
  }

 private:
  template <typename Result>
  using Method = Result (*)(const c10::TensorImpl*);

  static bool has_storage(const c10::TensorImpl* tensor) {
    announce(tensor->unsafe_storage().unsafeGetStorageImpl(), __builtin_return_address(0));
    return has_storage_(tensor);
  }

  static const c10::Storage& storage(const c10::TensorImpl* tensor) {
    announce(tensor->unsafe_storage().unsafeGetStorageImpl(), __builtin_return_address(0));
    return storage_(tensor);
  }

  static bool check(const at::TensorBase& sample) {
    using Accessor = const void* (*)(const at::TensorBase&);
    const Accessor accessors[] = {
        [](const at::TensorBase& t) -> const void* { return t.data_ptr(); },
        [](const at::TensorBase& t) -> const void* { return t.const_data_ptr(); },
        [](const at::TensorBase& t) -> const void* { return t.mutable_data_ptr<float>(); },
        [](const at::TensorBase& t) -> const void* { return t.const_data_ptr<float>(); },
        [](const at::TensorBase& t) -> const void* { return t.storage().data(); }};
    const auto* storage = sample.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
    for (const Accessor accessor : accessors) {
      if (!hears(storage, [&] { accessor(sample); })) return false;
    }
    return true;
  }

  static inline c10::DeviceType type_;
  static inline Listener listener_ = nullptr;
  static inline std::atomic<const c10::StorageImpl*> awaited_ = nullptr;
  static inline void (*instead_)() = nullptr;
  static inline bool is_heard_ = false;
  static inline Method<bool> has_storage_ = nullptr;
  static inline Method<const c10::Storage&> storage_ = nullptr;
};

}  // namespace metalheap::patches
