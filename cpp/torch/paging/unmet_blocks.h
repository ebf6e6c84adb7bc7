// Blocks that trusted operators made while only their names were heard. Each one's storage can be
// enrolled once an operator is heard to take it.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <atomic>
#include <mutex>

#include "../common/fork_safe_mutex.h"

namespace metalheap::paging {

class UnmetBlocks {
 public:
  // `is_followed` is asked in order with `clear`.
  template <typename Ask>
  void add(void* address, const Ask& is_followed) {
    const std::lock_guard lock(mutex_);
    if (is_followed()) addresses_.insert(address);
    has_any_.store(!addresses_.empty(), std::memory_order_release);
  }

  // False if it is not one.
  bool remove(void* address) {
    if (!has_any_.load(std::memory_order_acquire)) return false;
    const std::lock_guard lock(mutex_);
    const bool was_one = addresses_.erase(address) > 0;
    has_any_.store(!addresses_.empty(), std::memory_order_release);
    return was_one;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    addresses_.clear();
    has_any_ = false;
  }

 private:
  ForkSafeMutex mutex_;
  ska::flat_hash_set<void*> addresses_;
  std::atomic<bool> has_any_ = false;
};

}  // namespace metalheap::paging
