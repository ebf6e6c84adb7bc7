// One GPU's memory, counted as torch's own allocator counts it.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>

#include "../common/fork_safe_mutex.h"
#include "blocks.h"

namespace metalheap::cuda {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;
using c10::CachingDeviceAllocator::DeviceStats;

class Statistics {
 public:
  explicit Statistics(mh_allocator* heap) : heap_(heap) {}

  void count_allocation(const Block& block) {
    std::lock_guard lock(mutex_);
    count<&Stat::increase>(block);
    if (has_awaited_) [[unlikely]]
      note_awaited(read(mh_peek_stats, heap_));
  }

  void count_free(const Block& block) {
    std::lock_guard lock(mutex_);
    count<&Stat::decrease>(block);
  }

  // For after the free of a block that other streams have used.
  void expect_awaited() {
    std::lock_guard lock(mutex_);
    has_awaited_ = true;
  }

  void count_failure() {
    std::lock_guard lock(mutex_);
    ++failures_;
  }

  DeviceStats report() {
    std::lock_guard lock(mutex_);
    const mh_stats now = read(has_awaited_ ? mh_get_stats : mh_peek_stats, heap_);
    note_awaited(now);
    DeviceStats result;
    result.allocation = result.active = blocks_.allocated;
    result.allocated_bytes = result.active_bytes = bytes_.allocated;
    result.requested_bytes = requested_.allocated;
    const auto since = [&](uint64_t mh_stats::* field) {
      return static_cast<int64_t>(now.*field - at_reset_.*field);
    };
    for (const size_t type : kOfAnySize) {
      blocks_.add_awaited(result.active[type], type, now.awaited_blocks);
      bytes_.add_awaited(result.active_bytes[type], type, now.awaited);
      auto& reserved = result.reserved_bytes[type];
      reserved.current = static_cast<int64_t>(now.held);
      reserved.peak = static_cast<int64_t>(now.peak_held);
      reserved.allocated = since(&mh_stats::committed);
      reserved.freed = reserved.allocated - since(&mh_stats::held);
      auto& segments = result.segment[type];
      segments.current = segments.peak = static_cast<int64_t>(now.heaps_made - now.heaps_released);
      segments.allocated = since(&mh_stats::heaps_made);
      segments.freed = since(&mh_stats::heaps_released);
    }
    result.num_ooms = failures_;
    result.num_alloc_retries = since(&mh_stats::retries);
    result.num_sync_all_streams = since(&mh_stats::flushes);
    result.num_device_alloc = since(&mh_stats::device_calls);
    result.num_device_free = since(&mh_stats::purges);
    result.max_split_size = -1;
    return result;
  }

  void reset_peaks() {
    std::lock_guard lock(mutex_);
    for (Measure* measure : {&blocks_, &bytes_, &requested_}) {
      for (auto& stat : measure->allocated) stat.reset_peak();
      measure->peak_active = {};
    }
    note_awaited(read(mh_peek_stats, heap_));
  }

  void reset_totals() {
    std::lock_guard lock(mutex_);
    for (Measure* measure : {&blocks_, &bytes_, &requested_}) {
      for (auto& stat : measure->allocated) stat.reset_accumulated();
    }
    at_reset_ = read(mh_peek_stats, heap_);
    failures_ = 0;
  }

 private:
  // The core counts small and large blocks together, so its figures go to the large pool.
  static constexpr std::array kOfAnySize{static_cast<size_t>(StatType::AGGREGATE),
                                         static_cast<size_t>(StatType::LARGE_POOL)};

  // Active is what is allocated, and what is freed but awaited on a recorded stream.
  struct Measure {
    StatArray allocated;
    std::array<int64_t, std::tuple_size_v<StatArray>> peak_active{};

    void note_awaited(size_t type, int64_t awaited) {
      peak_active[type] = std::max(peak_active[type], allocated[type].current + awaited);
    }

    void add_awaited(Stat& active, size_t type, int64_t awaited) const {
      active.current += awaited;
      active.freed -= std::min(active.freed, awaited);
      active.peak = std::max(active.peak, peak_active[type]);
    }
  };

  template <void (Stat::*change)(size_t)>
  void count(const Block& block) {
    const bool is_small = block.requested <= kLargestSmallBlock;
    for (auto type :
         {StatType::AGGREGATE, is_small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
      const auto index = static_cast<size_t>(type);
      (blocks_.allocated[index].*change)(1);
      (bytes_.allocated[index].*change)(block.size());
      (requested_.allocated[index].*change)(block.requested);
    }
  }

  void note_awaited(const mh_stats& now) {
    has_awaited_ = now.awaited_blocks > 0;
    for (const size_t type : kOfAnySize) {
      blocks_.note_awaited(type, now.awaited_blocks);
      bytes_.note_awaited(type, now.awaited);
    }
  }

  mh_allocator* const heap_;
  ForkSafeMutex mutex_;
  Measure blocks_, bytes_, requested_;
  bool has_awaited_ = false;
  int64_t failures_ = 0;
  mh_stats at_reset_{};
};

// Adds what the stock allocator holds for foreign pools. The two may not have peaked together.
inline void add_statistics(DeviceStats& total, const DeviceStats& more) {
  using S = DeviceStats;
  for (const auto field :
       {&S::allocation, &S::segment, &S::active, &S::inactive_split, &S::allocated_bytes,
        &S::reserved_bytes, &S::active_bytes, &S::inactive_split_bytes, &S::requested_bytes}) {
    for (size_t type = 0; type < (total.*field).size(); ++type) {
      for (const auto part : {&Stat::current, &Stat::peak, &Stat::allocated, &Stat::freed}) {
        (total.*field)[type].*part += (more.*field)[type].*part;
      }
    }
  }
  for (const auto field :
       {&S::num_alloc_retries, &S::num_ooms, &S::num_device_alloc, &S::num_device_free}) {
    total.*field += more.*field;
  }
}

}  // namespace metalheap::cuda
