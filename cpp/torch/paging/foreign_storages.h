// Large storages that are not the allocator's. Only the observer can tell when one has gone.
#pragma once

#include <mutex>
#include <unordered_map>

#include "../operators/tensors.h"
#include "metalheap_pager.h"

namespace metalheap::paging {

class ForeignStorages {
 public:
  // Asking the pager again would cost system calls.
  bool is_declined(const c10::Storage& storage) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(storage.unsafeGetStorageImpl());
    return found != known_.end() && !found->second.is_mapped;
  }

  // Takes the pager's answer.
  void note(const operators::WeakStorage& storage, const mh_use& use) {
    if (use.origin == 0) return;
    const std::lock_guard lock(mutex_);
    known_.try_emplace(storage._unsafe_get_target(), storage, use.address,
                       use.origin == MH_ORIGIN_FILE);
  }

  // Looks at all of them now and then, at a constant cost for each call.
  void sweep(mh_allocator* heap) {
    const std::lock_guard lock(mutex_);
    if ((credit_ += 64) < known_.size()) return;
    credit_ = 0;
    std::erase_if(known_, [heap](const auto& entry) {
      const Entry& known = entry.second;
      if (!known.storage.expired()) return false;
      if (known.is_mapped) mh_pager_forget_mapping(heap, known.address);
      return true;
    });
  }

 private:
  struct Entry {
    Entry(operators::WeakStorage storage, void* address, bool is_mapped)
        : storage(std::move(storage)), address(address), is_mapped(is_mapped) {}

    operators::WeakStorage storage;  // This also keeps its key from being used again.
    void* address;
    bool is_mapped;
  };

  ForkSafeMutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Entry> known_;
  size_t credit_ = 0;
};

}  // namespace metalheap::paging
