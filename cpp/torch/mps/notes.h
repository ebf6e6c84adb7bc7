// What torch's interface lets callers attach to a buffer. Few buffers ever have any.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "../common/fork_safe_mutex.h"

namespace metalheap::mps {

struct Note {
  id_t id = 0;
  std::vector<int64_t> shape;
  bool has_event = false;
};

class Notes {
 public:
  // Calls `use` with the buffer's note, under the lock. The note stays put until `forget`.
  template <class Use>
  auto with(const void* buffer, Use use) {
    const std::lock_guard lock(mutex_);
    auto [entry, is_new] = notes_.try_emplace(buffer);
    if (is_new) entry->second.id = next_id_++;
    is_empty_ = false;
    return use(entry->second);
  }

  void forget(const void* buffer) {
    if (is_empty_) return;
    const std::lock_guard lock(mutex_);
    notes_.erase(buffer);
    is_empty_ = notes_.empty();
  }

 private:
  ForkSafeMutex mutex_;
  std::unordered_map<const void*, Note> notes_;
  std::atomic<bool> is_empty_{true};
  id_t next_id_ = id_t{1} << 31;  // The stock allocator counts up from 1.
};

}  // namespace metalheap::mps
