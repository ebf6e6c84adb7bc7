// One GPU's memory, counted as torch's own allocator counts it.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include "cuda_blocks.h"
#include "fork_safe_mutex.h"

namespace metalheap::cuda {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;
using c10::CachingDeviceAllocator::DeviceStats;

class Statistics {
 public:
  void count_allocation(const Block& block) { count(block, &Stat::increase); }
  void count_free(const Block& block) { count(block, &Stat::decrease); }

  void count_failure() {
    std::lock_guard lock(mutex_);
    ++failures_;
  }

  DeviceStats read(const mh_stats& now) {
    std::lock_guard lock(mutex_);
    DeviceStats result;
    result.allocation = result.active = blocks_;
    result.allocated_bytes = result.active_bytes = bytes_;
    result.requested_bytes = requested_;
    const auto since = [&](uint64_t mh_stats::* field) {
      return static_cast<int64_t>(now.*field - at_reset_.*field);
    };
    // Pages pass between small and large blocks, so all of them count as the large pool's.
    for (const auto type : {StatType::AGGREGATE, StatType::LARGE_POOL}) {
      auto& reserved = result.reserved_bytes[static_cast<size_t>(type)];
      reserved.current = static_cast<int64_t>(now.held);
      reserved.peak = static_cast<int64_t>(now.peak_held);
      reserved.allocated = since(&mh_stats::committed);
      reserved.freed = reserved.allocated - since(&mh_stats::held);
      auto& segments = result.segment[static_cast<size_t>(type)];
      segments.current = segments.peak = static_cast<int64_t>(now.heaps_made - now.heaps_released);
      segments.allocated = since(&mh_stats::heaps_made);
      segments.freed = since(&mh_stats::heaps_released);
    }
    result.num_ooms = failures_;
    result.num_sync_all_streams = since(&mh_stats::flushes);
    result.num_device_alloc = since(&mh_stats::device_calls);
    result.num_device_free = since(&mh_stats::purges);
    result.max_split_size = -1;
    return result;
  }

  void reset_peaks() {
    std::lock_guard lock(mutex_);
    reset(&Stat::reset_peak);
  }

  void reset_totals(const mh_stats& now) {
    std::lock_guard lock(mutex_);
    reset(&Stat::reset_accumulated);
    at_reset_ = now;
    failures_ = 0;
  }

 private:
  void count(const Block& block, void (Stat::*change)(size_t)) {
    const bool is_small = block.requested <= kLargestSmallBlock;
    std::lock_guard lock(mutex_);
    for (auto type :
         {StatType::AGGREGATE, is_small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
      const auto index = static_cast<size_t>(type);
      (blocks_[index].*change)(1);
      (bytes_[index].*change)(block.size());
      (requested_[index].*change)(block.requested);
    }
  }

  void reset(void (Stat::*part)()) {
    for (StatArray* stats : {&blocks_, &bytes_, &requested_}) {
      for (auto& stat : *stats) (stat.*part)();
    }
  }

  ForkSafeMutex mutex_;
  StatArray blocks_, bytes_, requested_;
  int64_t failures_ = 0;
  mh_stats at_reset_{};
};

}  // namespace metalheap::cuda
