// torch's requests as calls on each GPU's heap.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <deque>
#include <span>

#include "cuda_pools.h"
#include "cuda_statistics.h"

namespace metalheap::cuda {

inline void check(mh_status status) {
  TORCH_CHECK(status == MH_OK, "metalheap: ", mh_last_error());
}

// The live blocks of a pool. torch.compile returns to them before it records another graph.
struct Checkpoint : caching::AllocatorState {
  Checkpoint(mh_pool pool, std::vector<Block> blocks) : pool(pool), blocks(std::move(blocks)) {}
  mh_pool pool;
  std::vector<Block> blocks;
};

class Gpus {
 public:
  explicit Gpus(std::span<mh_allocator* const> heaps) {
    for (mh_allocator* heap : heaps) gpus_.emplace_back(heap, count());
  }

  c10::DeviceIndex count() const { return static_cast<c10::DeviceIndex>(gpus_.size()); }
  mh_allocator* heap(c10::DeviceIndex device) { return at(device).heap; }
  Pools& pools(c10::DeviceIndex device) { return at(device).pools; }
  Statistics& statistics(c10::DeviceIndex device) { return at(device).statistics; }

  void* allocate(size_t size, c10::DeviceIndex device, cudaStream_t stream) {
    if (size == 0) return nullptr;
    Gpu& gpu = at(device);
    Block made{nullptr, size, reinterpret_cast<mh_stream>(stream), device};
    const mh_pool pool = gpu.pools.serving(stream);
    const mh_status status = mh_allocate(gpu.heap, size, made.stream, pool, &made.address);
    if (status == MH_OUT_OF_MEMORY || status == MH_BUFFER_TOO_LARGE) run_out(size, device);
    check(status);
    hints_.note(made.address, device);
    gpu.statistics.count_allocation(made);
    announce(made, true);
    return made.address;
  }

  // The live block that starts at `address`, on whichever GPU.
  std::optional<Block> find(void* address) {
    const c10::DeviceIndex first = hints_.guess(address);
    if (first < 0) return std::nullopt;
    for (size_t step = 0; step < gpus_.size(); ++step) {
      const auto device = static_cast<c10::DeviceIndex>((first + step) % gpus_.size());
      if (const auto block = find_block(gpus_[device].heap, device, address)) return block;
    }
    return std::nullopt;
  }

  std::vector<Block> live_blocks(c10::DeviceIndex device, mh_pool pool) {
    std::vector<Block> blocks;
    for (const mh_range& range : held_ranges(heap(device))) {
      if (range.state != MH_RANGE_LIVE || range.pool != pool) continue;
      blocks.push_back({range.address, range.requested, range.stream, device});
    }
    return blocks;
  }

  // False if the block is not ours.
  bool free(void* address) {
    const auto freed = find(address);
    if (!freed) return false;
    Gpu& gpu = gpus_[freed->device];
    gpu.statistics.count_free(*freed);
    mh_free(gpu.heap, address);
    announce(*freed, false);
    if (!is_caching.load(std::memory_order_relaxed)) empty_cache(freed->device);
    return true;
  }

  // torch's own waits for the GPU too, and callers count on getting everything back.
  void empty_cache(c10::DeviceIndex device) {
    if (peek(device).held == 0) return;
    if (stats(device).in_flight > 0) mh_flush(heap(device));
    mh_empty_cache(heap(device));
  }

  mh_stats peek(c10::DeviceIndex device) { return read(mh_peek_stats, device); }
  mh_stats stats(c10::DeviceIndex device) { return read(mh_get_stats, device); }

  // What one more block could take without paging.
  size_t room(c10::DeviceIndex device) {
    const mh_stats now = stats(device);
    const uint64_t cap = settings(device).hard_limit;
    const uint64_t limit = cap == 0 ? now.limit : std::min(cap, now.limit);
    return limit - std::min(limit, now.live);
  }

  double fraction(c10::DeviceIndex device) {
    return settings(device).hard_limit == 0 ? 1.0 : at(device).fraction.load();
  }

  void set_fraction(c10::DeviceIndex device, double fraction) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "the memory fraction must be from 0 to 1, not ",
                fraction);
    mh_settings changed{};
    changed.struct_size = sizeof changed;
    const auto cap =
        static_cast<uint64_t>(fraction * static_cast<double>(peek(device).device_size));
    changed.hard_limit = fraction == 1 ? 0 : std::max<uint64_t>(cap, 1);
    check(mh_change_settings(heap(device), &changed, MH_SETTING_HARD_LIMIT));
    at(device).fraction = fraction;
  }

  // Makes the checkpoint's blocks the pool's live ones, and returns those that were before.
  std::vector<void*> restore(c10::DeviceIndex device, const Checkpoint& checkpoint) {
    std::vector<void*> before;
    for (const Block& block : live_blocks(device, checkpoint.pool)) {
      before.push_back(block.address);
      free(block.address);
    }
    check(mh_flush(heap(device)));  // Blocks that other streams used are not free until then.
    for (const Block& block : checkpoint.blocks) {
      check(mh_allocate_at(heap(device), block.address, block.requested, block.stream,
                           checkpoint.pool));
      statistics(device).count_allocation(block);
    }
    return before;
  }

  void observe_failures(caching::OutOfMemoryObserver observer) {
    std::lock_guard lock(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  std::atomic<bool> is_caching = true;

 private:
  struct Gpu {
    Gpu(mh_allocator* heap, c10::DeviceIndex device) : heap(heap), pools(heap, device) {}
    mh_allocator* heap;
    Pools pools;
    Statistics statistics;
    std::atomic<double> fraction = 1.0;
  };

  Gpu& at(c10::DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < count(), "Invalid device argument ", int{device},
                ": there are ", gpus_.size(), " GPUs");
    return gpus_[device];
  }

  template <typename Struct>
  Struct read(mh_status (*get)(mh_allocator*, Struct*), c10::DeviceIndex device) {
    Struct result{};
    result.struct_size = sizeof result;
    check(get(heap(device), &result));
    return result;
  }

  mh_settings settings(c10::DeviceIndex device) { return read(mh_get_settings, device); }

  // Tells the profiler and torch's stream sanitizer.
  void announce(const Block& block, bool is_new) {
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
      const auto address = reinterpret_cast<uintptr_t>(block.address);
      is_new ? (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address)
             : (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
    if (c10::memoryProfilingEnabled()) [[unlikely]] {
      const auto size = static_cast<int64_t>(block.size());
      const mh_stats now = peek(block.device);
      c10::reportMemoryUsageToProfiler(block.address, is_new ? size : -size, now.live, now.held,
                                       {c10::kCUDA, block.device});
    }
  }

  [[noreturn]] void run_out(size_t size, c10::DeviceIndex device) {
    const std::string cause = mh_last_error();
    const mh_stats now = peek(device);
    statistics(device).count_failure();
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), now.live, now.held,
                                     {c10::kCUDA, device});
    std::unique_lock lock(observers_mutex_);
    const auto observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) observer(device, size, now.device_size, room(device));
    // Batch-size finders look for these first words.
    C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA out of memory. Tried to allocate ",
                                               c10::CachingAllocator::format_size(size), " on GPU ",
                                               int{device}, ". metalheap: ", cause));
  }

  std::deque<Gpu> gpus_;
  OwnerHints hints_;
  ForkSafeMutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace metalheap::cuda
