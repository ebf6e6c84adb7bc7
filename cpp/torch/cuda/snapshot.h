// Held memory in the shape of torch.cuda.memory_snapshot().
#pragma once

#include <vector>

#include "blocks.h"
#include "pools.h"

namespace metalheap::cuda {

using c10::CachingDeviceAllocator::SegmentInfo;

// One for each unbroken run of pages.
inline std::vector<SegmentInfo> segments_of(mh_allocator* heap, c10::DeviceIndex device) {
  std::vector<SegmentInfo> segments;
  const std::vector<mh_range> ranges = held_ranges(heap);
  const mh_range* previous = nullptr;
  for (const mh_range& range : ranges) {
    if (!previous || previous->heap != range.heap ||
        previous->offset + previous->size != range.offset) {
      SegmentInfo& segment = segments.emplace_back();
      segment.device = device;
      segment.address = reinterpret_cast<size_t>(range.address);
      segment.stream = reinterpret_cast<cudaStream_t>(range.stream);
      segment.is_expandable = true;
      segment.owner_private_pool_id = to_id(range.pool);
    }
    previous = &range;

    SegmentInfo& segment = segments.back();
    auto& block = segment.blocks.emplace_back();
    block.size = range.size;
    segment.total_size += range.size;
    segment.is_large |= range.size > 2 * kLargestSmallBlock || range.requested > kLargestSmallBlock;
    if (range.state != MH_RANGE_LIVE) continue;
    block.allocated = block.active = true;
    block.requested_size = range.requested;
    segment.allocated_size += range.size;
    segment.active_size += range.size;
    segment.requested_size += range.requested;
  }
  return segments;
}

}  // namespace metalheap::cuda
