// How far each stream has got, from the command buffers that carry our completion handler.
// Any thread may ask and wait, since nothing here touches a stream.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

#include "../patches/mps_stream_fields.h"
#include "interrupt.h"
#include "streams.h"

namespace metalheap::mps {

class Fences {
 public:
  // They rise, over all streams together.
  using Id = uint64_t;
  using Clock = std::chrono::steady_clock;

  enum class Wait {
    kNone,     // There was no fence that it could wait for.
    kDone,     // One has passed, and its stream has another committed.
    kDrained,  // It was that stream's last.
    kGivenUp,  // On Ctrl-C, or since the GPU has finished nothing for too long.
  };

  explicit Fences(Interrupt interrupt) : interrupt_(interrupt) {}

  // ---- Making and passing ----

  // Whether the stream's open command buffer needs no new fence: it has one, or there is none.
  bool covers(MPSStream* stream) {
    const std::lock_guard lock(mutex_);
    return catch_up_if_idle(stream) || has_open_fence(lane(stream));
  }

  // Returns a new fence for the stream's open command buffer, unless it has one.
  std::optional<Id> add(MPSStream* stream, void* commands) {
    const std::lock_guard lock(mutex_);
    auto& pending = lane(stream).pending;
    if (!pending.empty() && pending.back().commands == commands) return std::nullopt;
    pending.push_back({++last_id_, commands});
    return last_id_;
  }

  void pass(MPSStream* stream, Id id) {
    const std::lock_guard lock(mutex_);
    std::erase_if(lane(stream).pending, [=](const Fence& fence) { return fence.id == id; });
    lane(stream).passed = std::max(lane(stream).passed, id);
    ++passes_;
    stuck_for_ = {};
    has_passed_.notify_all();
  }

  // ---- Asking ----

  // What passes once all the work encoded so far has ended. It may be a fence not yet made.
  Id now(MPSStream* stream) {
    const std::lock_guard lock(mutex_);
    if (fields::is_idle(stream)) return 0;
    return has_open_fence(lane(stream)) ? lane(stream).pending.back().id : last_id_ + 1;
  }

  bool has_passed(MPSStream* stream, Id id) {
    const std::lock_guard lock(mutex_);
    const Lane& own = lane(stream);
    return (own.passed >= id && !awaits(own, id)) || catch_up_if_idle(stream);
  }

  // ---- Waiting, only ever for what is committed ----

  // On any stream, unless `only` names one.
  Wait wait_for_oldest(bool may_drain, Clock::duration patience, MPSStream* only = nullptr) {
    std::unique_lock lock(mutex_);
    const Lane* oldest = nullptr;
    for (const Lane& each : lanes_) {
      if ((only && &each != &lane(only)) || committed(each) <= (may_drain ? 0 : 1)) continue;
      if (!oldest || each.pending.front().id < oldest->pending.front().id) oldest = &each;
    }
    if (!oldest) return Wait::kNone;
    const bool is_last = committed(*oldest) == 1;
    if (!wait(lock, *oldest, oldest->pending.front().id, patience)) return Wait::kGivenUp;
    return is_last ? Wait::kDrained : Wait::kDone;
  }

  // Returns false if it gave up.
  bool wait_for_all(Clock::duration patience) {
    std::unique_lock lock(mutex_);
    return std::ranges::all_of(lanes_, [&](const Lane& each) {
      const size_t count = committed(each);
      return count == 0 || wait(lock, each, each.pending[count - 1].id, patience);
    });
  }

 private:
  static constexpr std::chrono::milliseconds kSignalPeriod{20};

  struct Fence {
    Id id;
    // Metal keeps it alive until its handlers have run, and ours removes the fence.
    void* commands;
  };

  struct Lane {
    std::deque<Fence> pending;
    Id passed = 0;
  };

  Lane& lane(MPSStream* stream) { return lanes_.at(id_of(stream)); }

  static bool has_open_fence(const Lane& lane) {
    return !lane.pending.empty() && !metal::is_committed(lane.pending.back().commands);
  }

  static size_t committed(const Lane& lane) { return lane.pending.size() - has_open_fence(lane); }

  static bool awaits(const Lane& lane, Id id) {
    return !lane.pending.empty() && lane.pending.front().id <= id;
  }

  // A synchronize may have finished command buffers that had no fence.
  bool catch_up_if_idle(MPSStream* stream) {
    if (!fields::is_idle(stream)) return false;
    lane(stream).passed = ++last_id_;
    return true;
  }

  // The time for which the GPU has finished nothing counts against later waits too.
  bool wait(std::unique_lock<std::mutex>& lock, const Lane& lane, Id id, Clock::duration patience) {
    const auto start = Clock::now();
    auto [since, passes] = std::pair(start - stuck_for_, passes_);
    while (awaits(lane, id)) {
      if (stuck_for_ > patience) return false;
      if (has_passed_.wait_for(lock, kSignalPeriod, [&] { return !awaits(lane, id); })) break;
      if (std::exchange(passes, passes_) != passes_) since = Clock::now();
      stuck_for_ = Clock::now() - since;
      lock.unlock();
      const bool is_interrupted = interrupt_.is_pending();
      lock.lock();
      if (is_interrupted) return false;
    }
    return true;
  }

  const Interrupt interrupt_;
  std::mutex mutex_;
  std::condition_variable has_passed_;
  std::array<Lane, kStreamCount> lanes_;
  Id last_id_ = 0;
  uint64_t passes_ = 0;
  Clock::duration stuck_for_{};
};

}  // namespace metalheap::mps
