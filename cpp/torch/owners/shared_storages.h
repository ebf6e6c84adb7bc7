// Follows the storages that are in shared memory, such as the batches of a DataLoader's workers.
// No allocator hears of them, and nothing tells when one is freed.
#pragma once

#include <ATen/MapAllocator.h>
#include <c10/core/Storage.h>
#include <libshm.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "../common/fork_safe_mutex.h"
#include "../operators/observer.h"
#include "link.h"

namespace metalheap::observer {

class SharedStorages {
 public:
  explicit SharedStorages(const OwnerSource& source) : source_(source) {}

  // A storage from another process becomes a tensor through aten::set_.
  void begin_operator(const Operator& op) {
    const auto inputs = op.inputs();
    const bool arrives =
        inputs.size() > 1 && inputs[1].isStorage() && is_shared(inputs[1].toStorage());
    if (arrives || ++operators_ % kOperatorsBetweenSweeps == 0) sweep(kOperatorsBetweenSweeps);
    if (arrives) add(inputs[1].toStorage());
  }

  // Forgets those that are gone. It looks once the `effort` of its calls covers them all.
  void sweep(size_t effort = UINT32_MAX) {
    std::vector<void*> gone;
    {
      const std::lock_guard lock(mutex_);
      if ((effort_ += effort) < entries_.size()) return;
      effort_ = 0;
      std::erase_if(entries_, [&](const auto& each) {
        if (!each.second.storage.expired()) return false;
        gone.push_back(each.second.block);
        return true;
      });
    }
    for (void* block : gone) source_.remove_shared(block);
  }

 private:
  static constexpr size_t kOperatorsBetweenSweeps = 64;

  static bool is_shared(const c10::Storage& storage) {
    if (storage.device_type() != c10::kCPU) return false;
    const c10::DataPtr& data = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    const at::MapAllocator* mapping = at::MapAllocator::fromDataPtr(data);
    return mapping ? mapping->flags() & at::ALLOCATOR_MAPPED_SHAREDMEM
                   : THManagedMapAllocator::fromDataPtr(data) != nullptr;
  }

  void add(const c10::Storage& storage) {
    Entry* entry = nullptr;
    {
      const std::lock_guard lock(mutex_);
      const auto [found, is_new] =
          entries_.try_emplace(storage.unsafeGetStorageImpl(), Entry{storage.getWeakStorageImpl()});
      if (!is_new) return;
      entry = &found->second;
    }
    // The caller's reference keeps any sweep from this entry.
    entry->block = source_.add_shared(storage.nbytes());
  }

  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // It keeps its key from being used again.
    void* block = nullptr;
  };

  static inline thread_local size_t operators_;
  const OwnerSource& source_;
  ForkSafeMutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
  size_t effort_ = 0;
};

}  // namespace metalheap::observer
