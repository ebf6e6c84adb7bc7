// Those who follow torch's allocator: the profiler, the stream sanitizer, trace trackers, the
// memory history and out-of-memory observers.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ApproximateClock.h>

#include "blocks.h"
#include "history.h"
#include "pools.h"

namespace metalheap::cuda {

class Observers {
 public:
  void add(caching::OutOfMemoryObserver observer) {
    std::lock_guard lock(failures_mutex_);
    of_failures_.push_back(std::move(observer));
  }

  void add(caching::AllocatorTraceTracker tracker) {
    std::lock_guard lock(trackers_mutex_);
    trackers_.push_back(std::move(tracker));
    has_trackers_ = is_followed_ = true;
  }

  // Until then, the history costs the hot path nothing.
  void begin_history() { is_followed_ = true; }

  bool has_trackers() const { return has_trackers_.load(std::memory_order_relaxed); }

  void allocated(const Block& block, mh_allocator* heap) {
    if (is_followed_.load(std::memory_order_relaxed)) [[unlikely]]
      follow_allocation(block, heap);
    profile(block, heap, true);
  }

  // Comes first, so that a tracker never sees the address reused before it is freed.
  void will_free(const Block& block) {
    if (is_followed_.load(std::memory_order_relaxed)) [[unlikely]]
      follow_free(block);
  }

  void freed(const Block& block, mh_allocator* heap) { profile(block, heap, false); }

  // To them, one block has ended and another begun.
  void moved(void* from, void* to, c10::DeviceIndex device, mh_allocator* heap) {
    if (!is_followed_.load(std::memory_order_relaxed)) return;
    const Block block = *find_block(heap, device, to);
    Block old = block;
    old.address = from;
    follow_free(old);
    follow_allocation(block, heap);
  }

  void ran_out(Block wanted, const mh_stats& now, size_t room) {
    wanted.address = reinterpret_cast<void*>(room);  // Where trackers expect the free bytes.
    track(Action::OOM, wanted);
    history.ran_out(wanted);
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(wanted.requested), now.live, now.held,
                                     {c10::kCUDA, wanted.device});
    std::unique_lock lock(failures_mutex_);
    const auto observers = of_failures_;
    lock.unlock();  // They take Python's lock.
    for (const auto& observer : observers) {
      observer(wanted.device, wanted.requested, now.device_size, room);
    }
  }

  History history;

 private:
  using Action = caching::TraceEntry::Action;

  [[gnu::noinline]] void follow_allocation(const Block& block, mh_allocator* heap) {
    track(Action::ALLOC, block);
    history.allocated(block, heap);
  }

  [[gnu::noinline]] void follow_free(const Block& block) {
    track(Action::FREE_REQUESTED, block);
    track(Action::FREE_COMPLETED, block);
    history.will_free(block);
  }

  // torch promises trackers one call at a time, and forbids them Python's lock.
  void track(Action action, const Block& block) {
    if (!has_trackers()) return;
    const caching::TraceEntry entry(action, block.device, reinterpret_cast<size_t>(block.address),
                                    block.requested, reinterpret_cast<cudaStream_t>(block.stream),
                                    to_id(block.pool), c10::getApproximateTime());
    std::lock_guard lock(trackers_mutex_);
    for (const auto& tracker : trackers_) tracker(entry);
  }

  static void profile(const Block& block, mh_allocator* heap, bool is_new) {
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
      const auto address = reinterpret_cast<uintptr_t>(block.address);
      is_new ? (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address)
             : (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
    if (c10::memoryProfilingEnabled()) [[unlikely]] {
      const auto size = static_cast<int64_t>(block.size());
      const mh_stats now = read(mh_peek_stats, heap);
      c10::reportMemoryUsageToProfiler(block.address, is_new ? size : -size, now.live, now.held,
                                       {c10::kCUDA, block.device});
    }
  }

  ForkSafeMutex trackers_mutex_, failures_mutex_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::atomic<bool> has_trackers_ = false, is_followed_ = false;
  std::vector<caching::OutOfMemoryObserver> of_failures_;
};

}  // namespace metalheap::cuda
