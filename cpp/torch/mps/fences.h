// The unfinished command buffers that carry our completion handler, oldest first.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

#include "interrupt.h"

namespace metalheap::mps {

class Fences {
 public:
  using Id = uint64_t;
  using Clock = std::chrono::steady_clock;

  explicit Fences(Interrupt interrupt) : interrupt_(interrupt) {}

  // Notes that `commands` is the stream's open command buffer, and so that its earlier ones have
  // been committed. Returns a new fence, unless it has one already.
  std::optional<Id> open(const void* stream, const void* commands) {
    const std::lock_guard lock(mutex_);
    const auto latest = std::find_if(pending_.rbegin(), pending_.rend(),
                                     [=](const Fence& fence) { return fence.stream == stream; });
    if (latest != pending_.rend()) {
      if (latest->commands == commands) return std::nullopt;
      if (count_queued() == 0) last_progress_ = Clock::now();
      latest->is_committed = true;
    }
    pending_.push_back({++last_id_, stream, commands, false});
    return last_id_;
  }

  void pass(Id id) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pending_, [=](const Fence& fence) { return fence.id == id; });
    last_progress_ = Clock::now();
    passed_.notify_all();
  }

  // How many are known to be committed. Only those are ever waited for.
  size_t queued() {
    const std::lock_guard lock(mutex_);
    return count_queued();
  }

  // Waits for the oldest `count` of them. Returns false on Ctrl-C, or once the GPU has finished
  // nothing for as long as `patience`, which then holds for later calls too.
  bool wait(size_t count, Clock::duration patience) {
    std::unique_lock lock(mutex_);
    Id newest = 0;
    for (const Fence& fence : pending_) {
      if (fence.is_committed && count > 0) newest = fence.id, --count;
    }
    const auto is_awaited = [=](const Fence& fence) {
      return fence.is_committed && fence.id <= newest;
    };
    const auto is_over = [&] { return std::none_of(pending_.begin(), pending_.end(), is_awaited); };
    while (!is_over()) {
      if (Clock::now() - last_progress_ > patience) return false;
      if (passed_.wait_for(lock, kSignalPeriod, is_over)) break;
      lock.unlock();
      if (interrupt_.is_pending()) return false;
      lock.lock();
    }
    return true;
  }

 private:
  static constexpr std::chrono::milliseconds kSignalPeriod{20};

  struct Fence {
    Id id;
    const void* stream;
    const void* commands;
    bool is_committed;
  };

  size_t count_queued() const {
    return std::count_if(pending_.begin(), pending_.end(),
                         [](const Fence& fence) { return fence.is_committed; });
  }

  const Interrupt interrupt_;
  std::mutex mutex_;
  std::condition_variable passed_;
  std::deque<Fence> pending_;
  Id last_id_ = 0;
  Clock::time_point last_progress_;
};

}  // namespace metalheap::mps
