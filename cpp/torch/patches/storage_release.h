// Tells a listener when a storage to which anyone has a weak reference loses its last strong one.
//
// torch then makes a virtual call to StorageImpl::release_resources(), whose entry is replaced.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>

#include "slots.h"

namespace metalheap::patches {

class StorageRelease {
 public:
  using Listener = void (*)(c10::StorageImpl& storage);

  // Once. False unless a release is then heard.
  static bool install(Listener listener) {
    auto sample = c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(), 0,
                                                        c10::GetDefaultCPUAllocator(), false);
    const c10::weak_intrusive_ptr<c10::StorageImpl> weak(sample);
    listener_ = listener;
    awaited_ = sample.get();
    if (!wrap(sample.get(), &c10::StorageImpl::release_resources, original_, &release))
      return false;
    sample.reset();
    return !awaited_.exchange(nullptr);
  }

 private:
  static void release(c10::StorageImpl* storage) {
    if (storage == awaited_.load(std::memory_order_relaxed)) [[unlikely]] {
      awaited_ = nullptr;
    } else {
      listener_(*storage);
    }
    original_(storage);
  }

  static inline Listener listener_ = nullptr;
  static inline void (*original_)(c10::StorageImpl*) = nullptr;
  static inline std::atomic<const c10::StorageImpl*> awaited_ = nullptr;
};

}  // namespace metalheap::patches
