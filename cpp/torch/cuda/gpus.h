// torch's requests as calls on each GPU's heap.
#pragma once

#include <algorithm>
#include <deque>
#include <span>

#include "observers.h"
#include "pools.h"
#include "sender.h"
#include "statistics.h"
#include "streams.h"

namespace metalheap::cuda {

// The live blocks of a pool. torch.compile returns to them before it records another graph.
struct Checkpoint : caching::AllocatorState {
  Checkpoint(mh_pool pool, std::vector<Block> blocks) : pool(pool), blocks(std::move(blocks)) {}
  mh_pool pool;
  std::vector<Block> blocks;
};

class Gpus {
 public:
  Gpus(std::span<mh_allocator* const> heaps, caching::CUDAAllocator* stock) {
    for (mh_allocator* heap : heaps) gpus_.emplace_back(heap, count(), stock);
  }

  c10::DeviceIndex count() const { return static_cast<c10::DeviceIndex>(gpus_.size()); }
  mh_allocator* heap(c10::DeviceIndex device) { return at(device).heap; }
  Pools& pools(c10::DeviceIndex device) { return at(device).pools; }
  Streams& streams(c10::DeviceIndex device) { return at(device).streams; }
  Statistics& statistics(c10::DeviceIndex device) { return at(device).statistics; }

  void* allocate(size_t size, c10::DeviceIndex device, cudaStream_t stream, mh_pool pool) {
    if (size == 0) return nullptr;
    Gpu& gpu = at(device);
    Block made{nullptr, size, reinterpret_cast<mh_stream>(stream), pool, device};
    const mh_status status = mh_allocate(gpu.heap, size, made.stream, pool, &made.address);
    if (status == MH_OUT_OF_MEMORY || status == MH_BUFFER_TOO_LARGE) run_out(made);
    check(status);
    hints_.note(made.address, device);
    if (pool != 0) gpu.pools.note_capture_of(made.address, stream);
    gpu.statistics.count_allocation(made);
    observers.allocated(made, gpu.heap);
    return made.address;
  }

  // Makes a block live at the address that it names.
  void revive(const Block& block) {
    Gpu& gpu = at(block.device);
    check(mh_allocate_at(gpu.heap, block.address, block.requested, block.stream, block.pool));
    hints_.note(block.address, block.device);
    gpu.statistics.count_allocation(block);
    observers.allocated(block, gpu.heap);
  }

  // The pager has given a live block another address.
  void note_move(void* from, void* to, c10::DeviceIndex device) {
    hints_.note(to, device);
    observers.moved(from, to, device, heap(device));
  }

  // The live block that starts at `address`, on whichever GPU.
  std::optional<Block> find(void* address) {
    const c10::DeviceIndex first = hints_.guess(address);
    if (first < 0) return std::nullopt;
    if (const auto block = find_block(gpus_[first].heap, first, address)) return block;
    for (c10::DeviceIndex device = 0; device < count(); ++device) {
      if (device == first) continue;
      if (const auto block = find_block(gpus_[device].heap, device, address)) return block;
    }
    return std::nullopt;
  }

  std::vector<Block> live_blocks(c10::DeviceIndex device, mh_pool pool) {
    std::vector<Block> blocks;
    for (const mh_range& range : held_ranges(heap(device))) {
      if (range.state != MH_RANGE_LIVE || range.pool != pool) continue;
      blocks.push_back({range.address, range.requested, range.stream, pool, device});
    }
    return blocks;
  }

  // False if the block is not ours.
  bool free(void* address) {
    const auto freed = find(address);
    if (!freed) return false;
    Gpu& gpu = gpus_[freed->device];
    gpu.statistics.count_free(*freed);
    observers.will_free(*freed);
    PageSender::revoke(address);
    if (freed->pool != 0) gpu.pools.forget_capture_of(address);
    mh_free(gpu.heap, address);
    if (freed->has_other_streams) gpu.statistics.expect_awaited();
    observers.freed(*freed, gpu.heap);
    if (!is_caching.load(std::memory_order_relaxed)) empty_cache(freed->device);
    return true;
  }

  // torch's own waits for the GPU too, and callers count on getting everything back.
  // Returns whether anything went back.
  [[gnu::noinline]] bool empty_cache(c10::DeviceIndex device) {
    const uint64_t held = peek(device).held;
    if (held == 0) return false;
    if (read(mh_get_stats, heap(device)).in_flight > 0) mh_flush(heap(device));
    mh_empty_cache(heap(device));
    observers.history.purged(heap(device), device);
    return peek(device).held < held;
  }

  // What one more block could take without paging.
  size_t room(c10::DeviceIndex device) {
    const mh_stats now = read(mh_get_stats, heap(device));
    uint64_t on_gpu = now.live;
    if (now.spilled > 0) {
      on_gpu = now.held - now.spilled;
      for (const mh_range& range : held_ranges(heap(device))) {
        if (range.is_spilled || range.state == MH_RANGE_LIVE) continue;
        on_gpu -= std::min(on_gpu, range.size);
      }
    }
    const uint64_t room = now.limit - std::min(now.limit, on_gpu), cap = hard_limit(device);
    return cap == 0 ? room : std::min(room, cap - std::min(cap, now.live));
  }

  double fraction(c10::DeviceIndex device) {
    return hard_limit(device) == 0 ? 1.0 : at(device).fraction.load();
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
    for (const Block& block : checkpoint.blocks) revive(block);
    return before;
  }

  Observers observers;  // Its locks come first, since a tracker may read the statistics.
  std::atomic<bool> is_caching = true;

 private:
  struct Gpu {
    Gpu(mh_allocator* heap, c10::DeviceIndex device, caching::CUDAAllocator* stock)
        : heap(heap), pools(heap, device, stock), streams(heap, device), statistics(heap) {}
    mh_allocator* heap;
    Pools pools;
    Streams streams;
    Statistics statistics;
    std::atomic<double> fraction = 1.0;
  };

  Gpu& at(c10::DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < count(), "Invalid device argument ", int{device},
                ": there are ", gpus_.size(), " GPUs");
    return gpus_[device];
  }

  mh_stats peek(c10::DeviceIndex device) { return read(mh_peek_stats, heap(device)); }

  uint64_t hard_limit(c10::DeviceIndex device) {
    return read(mh_get_settings, heap(device)).hard_limit;
  }

  [[noreturn, gnu::noinline]] void run_out(const Block& wanted) {
    const std::string cause = mh_last_error();
    statistics(wanted.device).count_failure();
    observers.ran_out(wanted, peek(wanted.device), room(wanted.device));
    // Batch-size finders look for these first words.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ",
                             c10::CachingAllocator::format_size(wanted.requested), " on GPU ",
                             int{wanted.device}, ". metalheap: ", cause));
  }

  std::deque<Gpu> gpus_;
  OwnerHints hints_;
};

}  // namespace metalheap::cuda
