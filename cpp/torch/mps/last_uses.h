// For each buffer, the fences that come after all work that could have used it. A kernel that is
// given a bare address retains nothing, so a buffer's retain count alone cannot say that it is
// idle.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "fences.h"

namespace metalheap::mps {

class LastUses {
 public:
  explicit LastUses(Fences& fences) : fences_(fences) {}

  void hand_out(const void* buffer, MPSStream* stream) {
    const std::lock_guard lock(mutex_);
    buffers_[buffer] = {true, {{stream, 0}}};
  }

  // As on stock, this covers the work that the stream has by now.
  void record(const void* buffer, MPSStream* stream) {
    const std::lock_guard lock(mutex_);
    const auto entry = buffers_.find(buffer);
    if (entry == buffers_.end()) return;
    auto& uses = entry->second.uses;
    auto use = std::ranges::find(uses, stream, &Use::stream);
    (use == uses.end() ? uses.emplace_back() : *use) = {stream, fences_.now(stream)};
  }

  void free(const void* buffer) {
    const std::lock_guard lock(mutex_);
    const auto entry = buffers_.find(buffer);
    if (entry == buffers_.end() || !std::exchange(entry->second.is_live, false)) return;
    Use& own = entry->second.uses.front();
    own.fence = fences_.now(own.stream);
  }

  bool is_queued(const void* buffer) {
    const std::lock_guard lock(mutex_);
    const auto entry = buffers_.find(buffer);
    if (entry == buffers_.end()) return false;
    const auto is_over = [this](Use use) { return fences_.has_passed(use.stream, use.fence); };
    if (entry->second.is_live || !std::ranges::all_of(entry->second.uses, is_over)) return true;
    buffers_.erase(entry);
    return false;
  }

 private:
  struct Use {
    MPSStream* stream;
    Fences::Id fence;
  };

  struct Buffer {
    bool is_live;
    c10::SmallVector<Use, 1> uses;  // The first is on its own stream.
  };

  Fences& fences_;
  std::mutex mutex_;
  std::unordered_map<const void*, Buffer> buffers_;
};

}  // namespace metalheap::mps
