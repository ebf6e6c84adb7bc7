// metalheap's counters in the form of torch.accelerator.memory_stats().
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <metalheap.h>

#include <algorithm>

namespace metalheap::mps {

// Adds ours to the stock allocator's, which still holds scalars, pinned memory and earlier
// tensors. Running totals count from `start`.
inline void add_statistics(c10::CachingDeviceAllocator::DeviceStats& total, const mh_stats& now,
                           const mh_stats& start) {
  const auto add = [](c10::CachingAllocator::StatArray& array, int64_t current, int64_t peak,
                      int64_t gained, int64_t initial) {
    auto& stat = array[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
    stat.peak = std::max(stat.peak, stat.current + peak);
    stat.current += current;
    stat.allocated += gained;
    stat.freed += initial + gained - current;
  };
  for (auto* array : {&total.allocated_bytes, &total.active_bytes, &total.requested_bytes}) {
    add(*array, now.live, now.peak_live, now.allocated_bytes - start.allocated_bytes, start.live);
  }
  add(total.reserved_bytes, now.held, now.peak_held, now.committed - start.committed, start.held);
  total.num_ooms += now.out_of_memory_errors - start.out_of_memory_errors;
  total.num_sync_all_streams += now.flushes - start.flushes;
  total.num_device_alloc += now.heaps_made - start.heaps_made;
  total.num_device_free += now.heaps_released - start.heaps_released;
}

}  // namespace metalheap::mps
