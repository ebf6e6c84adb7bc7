// torch's IMPSAllocator, answered by metalheap. What is not ours goes to the stock allocator.
#pragma once

#include <limits>
#include <utility>

#include "state.h"
#include "statistics.h"

namespace metalheap::mps {

class Allocator final : public IMPSAllocator {
 public:
  // ---- Buffers ----

  c10::DataPtr allocate(size_t size) override {
    if (!state->is_active()) return stock().allocate(size);
    void* buffer = state->allocate(size);
    c10::DataPtr data(buffer, buffer, &release, c10::Device(c10::DeviceType::MPS, 0));
    if (buffer) state->pacer.after_request(buffer);
    return data;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  c10::DataPtr allocScalarBufferWithValue(void* value, size_t size) const override {
    return stock().allocScalarBufferWithValue(value, size);
  }

  // The arguments are buffer objects, not their bytes.
  void copy_data(void* target, const void* source, size_t count) const override {
    if (count == 0) return;
    const void* from = getSharedBufferPtr(source).first;
    void* to = const_cast<void*>(getSharedBufferPtr(target).first);
    TORCH_CHECK(from && to, "only shared buffers from the MPS allocator can be copied");
    TORCH_CHECK(state->queue.can_wait(), "cannot copy a buffer inside a dispatch queue");
    state->queue.synchronize();
    std::memcpy(to, from, count);
  }

  ssize_t getUnalignedBufferSize(const void* buffer) const override {
    const auto block = state->find(buffer);
    return block ? static_cast<ssize_t>(block->requested) : stock().getUnalignedBufferSize(buffer);
  }

  id_t getBufferId(const void* buffer) const override {
    if (!state->find(buffer)) return stock().getBufferId(buffer);
    return state->notes.with(buffer, [](Note& note) { return note.id; });
  }

  c10::IntArrayRef getBufferShape(const void* buffer) const override {
    if (!state->find(buffer)) return stock().getBufferShape(buffer);
    return state->notes.with(buffer, [](Note& note) { return c10::IntArrayRef(note.shape); });
  }

  void setBufferShape(const void* buffer, const c10::IntArrayRef& shape) const override {
    if (!state->find(buffer)) return stock().setBufferShape(buffer, shape);
    state->notes.with(buffer, [&](Note& note) { note.shape = shape.vec(); });
  }

  // ---- Their bytes, from the CPU ----

  bool isSharedBuffer(const void* buffer) const override {
    const auto block = state->find(buffer);
    return block ? block->contents != nullptr : stock().isSharedBuffer(buffer);
  }

  std::pair<const void*, uint32_t> getSharedBufferPtr(const void* buffer) const override {
    const auto block = state->find(buffer);
    if (!block) return stock().getSharedBufferPtr(buffer);
    return {block->contents, block->contents ? metal::retain_count(buffer) : 0};
  }

  c10::Storage getHostAliasStorage(const c10::Storage& storage) const override {
    const auto block = state->find(storage.data());
    if (!block) return stock().getHostAliasStorage(storage);
    TORCH_CHECK(block->contents, "getHostAliasStorage: the storage is private to the GPU");
    c10::DataPtr alias(
        block->contents, new c10::Storage(storage),
        [](void* owner) { delete static_cast<c10::Storage*>(owner); }, c10::DeviceType::CPU);
    return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(alias)};
  }

  // ---- Queued work ----

  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    if (!state->find(data.get())) return stock().recordStream(data, stream);
    MPSStream* user = state->queue.streams.find(stream);
    check(mh_record_stream(state->heap, data.get(), id_of(user)));
    state->pacer.record(data.get(), user);
  }

  // Marks buffers that the CPU will touch. To the heap, the CPU is then one more stream.
  bool recordEvents(c10::ArrayRef<const void*> buffers) const override {
    constexpr mh_stream kCPU = std::numeric_limits<uint32_t>::max();
    bool has_recorded = stock().recordEvents(buffers);
    for (const void* buffer : buffers) {
      if (!state->find(buffer)) continue;
      check(mh_record_stream(state->heap, const_cast<void*>(buffer), kCPU));
      has_recorded = state->notes.with(buffer, [](Note& note) { return note.has_event = true; });
    }
    return has_recorded;
  }

  bool waitForEvents(c10::ArrayRef<const void*> buffers) const override {
    bool has_waited = stock().waitForEvents(buffers);
    for (const void* buffer : buffers) {
      if (!state->find(buffer) || metal::retain_count(buffer) == 1) continue;
      if (!state->notes.with(buffer, [](Note& note) { return note.has_event; })) continue;
      if (!state->queue.can_wait()) return false;
      state->queue.synchronize();
      has_waited |= metal::retain_count(buffer) == 1;
    }
    return has_waited;
  }

  void freeInactiveBuffers() const override {
    stock().freeInactiveBuffers();
    state->stats(mh_get_stats);  // Asks Metal which buffers have become idle.
  }

  // Waits first, as the stock allocator does.
  void emptyCache(c10::MempoolId_t pool) override {
    stock().emptyCache(pool);
    check(mh_flush(state->heap));
    check(mh_empty_cache(state->heap));
  }

  // ---- Limits ----

  void setLowWatermarkRatio(double ratio) const override {
    if (!state->is_active()) return stock().setLowWatermarkRatio(ratio);
    state->change_watermarks([=](Watermarks& marks) { marks.set_low(ratio); });
  }

  void setHighWatermarkRatio(double ratio) const override {
    if (!state->is_active()) return stock().setHighWatermarkRatio(ratio);
    state->change_watermarks([=](Watermarks& marks) { marks.set_high(ratio); });
  }

  size_t getHighWatermarkLimit() const override {
    if (!state->is_active()) return stock().getHighWatermarkLimit();
    return state->stats(mh_peek_stats).cap;
  }

  size_t getLowWatermarkLimit() const override {
    if (!state->is_active()) return stock().getLowWatermarkLimit();
    return pressure_point(state->stats(mh_peek_stats));
  }

  // Headroom in MiB. At 1 or less, torch commits its command buffer after each graph, so that
  // buffers in flight come back sooner. The cache can be reused or purged, so it is headroom.
  ssize_t getLowWatermarkValue() const override {
    if (!state->is_active()) return stock().getLowWatermarkValue();
    if (!state->commits_after_graphs()) return std::numeric_limits<ssize_t>::max();
    const mh_stats stats = state->stats(mh_peek_stats);
    const uint64_t limit = pressure_point(stats), used = stats.live + stats.in_flight;
    return limit > used ? static_cast<ssize_t>((limit - used) >> 20) : 0;
  }

  // ---- Statistics ----

  bool initialized() override { return true; }

  size_t getCurrentAllocatedMemory() const override {
    return state->stats(mh_peek_stats).live + stock().getCurrentAllocatedMemory();
  }

  size_t getTotalAllocatedMemory() const override {
    return state->stats(mh_peek_stats).held + stock().getTotalAllocatedMemory();
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    auto total = stock().getDeviceStats(device);
    add_statistics(total, state->stats(mh_get_stats), state->start_of_totals());
    return total;
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    stock().resetAccumulatedStats(device);
    state->restart_totals();
  }

  void resetPeakStats(c10::DeviceIndex device) override {
    stock().resetPeakStats(device);
    check(mh_reset_peak_stats(state->heap));
  }

  // The stock allocator reads these three from the Metal device, which counts our heaps too.
  size_t getDriverAllocatedMemory() const override { return stock().getDriverAllocatedMemory(); }
  size_t getRecommendedMaxMemory() const override { return stock().getRecommendedMaxMemory(); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return stock().getMemoryInfo(device);
  }

  std::string formatSize(size_t size) const override { return stock().formatSize(size); }

 private:
  static IMPSAllocator& stock() { return state->singleton.stock(); }

  // raw_deallocate() brings the stock allocator's buffers here too.
  static void release(void* buffer) {
    if (buffer && !state->free(buffer)) stock().raw_deleter()(buffer);
  }

  static uint64_t pressure_point(const mh_stats& stats) {
    const uint64_t low = state->settings().low_watermark;
    return std::min({stats.limit, stats.cap, low ? low : MH_UNLIMITED});
  }
};

}  // namespace metalheap::mps
