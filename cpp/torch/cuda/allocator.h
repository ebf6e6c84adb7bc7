// torch's CUDA allocator interface, answered by metalheap.
//
// Once swapped in, the adapter stays. When detached it passes new requests to the stock allocator,
// and still answers for the blocks and pools that it made. Stock serves foreign pools either way.
#pragma once

#include <torch/headeronly/version.h>

#include "backend.h"
#include "gpus.h"
#include "receiver.h"

namespace metalheap::cuda {

using c10::DeviceIndex;
using c10::MempoolId_t;

class Adapter final : public caching::CUDAAllocator {
 public:
  Adapter(CUDAAllocator* stock, std::span<mh_allocator* const> heaps)
      : stock(stock), gpus(heaps, stock) {}

  CUDAAllocator* const stock;
  Gpus gpus;
  std::atomic<bool> is_detached = true;

  std::string name() override { return is_detached ? stock->name() : "metalheap"; }
  void init(int device_count) override { stock->init(device_count); }
  bool initialized() override { return stock->initialized(); }

  // ---- Blocks ----

  // This and free_block are the hot path, where the calls would cost more than what they do.
  [[gnu::flatten]] c10::DataPtr allocate(size_t size) override {
    if (is_detached) return stock->allocate(size);
    const DeviceIndex device = c10::cuda::current_device();
    const cudaStream_t stream = current_stream(device);
    const auto pool = gpus.pools(device).serving(stream);
    if (!pool) return making_room(device, [&] { return stock->allocate(size); });
    void* address = gpus.allocate(size, device, stream, *pool);
    if (*pool == 0) {
      paging::Listener::note_allocation(address, size, device, reinterpret_cast<mh_stream>(stream));
    }
    return own(address, device);
  }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13
  c10::DataPtr allocateWithAddress(size_t size, void* address) override {
    const DeviceIndex device = c10::cuda::current_device();
    const cudaStream_t stream = current_stream(device);
    const auto pool = gpus.pools(device).serving(stream);
    if (is_detached || !pool) return stock->allocateWithAddress(size, address);
    if (size == 0) return own(nullptr, device);
    gpus.revive({address, size, reinterpret_cast<mh_stream>(stream), *pool, device});
    return own(address, device);
  }
#endif

  void* raw_alloc(size_t size) override {
    return raw_alloc_with_stream(size, current_stream(c10::cuda::current_device()));
  }

  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    if (is_detached) return stock->raw_alloc_with_stream(size, stream);
    const DeviceIndex device = c10::cuda::current_device();
    const auto pool = gpus.pools(device).serving(stream);
    if (stream != current_stream(device)) gpus.streams(device).note(stream);
    if (pool) return gpus.allocate(size, device, stream, *pool);
    return making_room(device, [&] { return stock->raw_alloc_with_stream(size, stream); });
  }

  void raw_delete(void* address) override {
    paging::Listener::note_free(address);
    if (address && !gpus.free(address)) stock->raw_delete(address);
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return is_detached ? stock->raw_deleter() : free_block;
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (const auto block = gpus.find(data.get())) {
      auto name = reinterpret_cast<mh_stream>(stream.stream());
      if (name == 0 && stream.device_index() != block->device) {
        name = MH_DEFAULT_STREAM_OF(stream.device_index());
      }
      gpus.streams(stream.device_index()).note(stream);
      check(mh_record_stream(gpus.heap(block->device), block->address, name));
    } else if (is_stock_in_use()) {
      stock->recordStream(data, stream);
    }
  }

  void* getBaseAllocation(void* address, size_t* size) override {
    const auto block = gpus.find(address);
    if (!block) return stock->getBaseAllocation(address, size);
    if (size) *size = block->size();
    return address;
  }

  // ---- Copies ----

  void copy_data(void* target, const void* source, size_t size) const override {
    stock->copy_data(target, source, size);
  }

  cudaError_t memcpyAsync(void* target, int target_device, const void* source, int source_device,
                          size_t size, cudaStream_t stream, bool has_peer_access) override {
    // Mapped pages, unlike cudaMalloc's, need the peer call to cross GPUs without peer access.
    return has_peer_access || target_device == source_device
               ? cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(target, target_device, source, source_device, size, stream);
  }

  void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override {
    stock->enablePeerAccess(user, owner);
    check(mh_allow_peer(gpus.heap(owner), user));
  }

  // ---- The cache and its limits ----

  void emptyCache(MempoolId_t id) override {
    for (DeviceIndex device = 0; device < gpus.count(); ++device) gpus.empty_cache(device);
    if (is_stock_in_use()) stock->emptyCache(id);
  }

  void enable(bool is_caching) override {
    gpus.is_caching = is_caching;
    stock->enable(is_caching);
  }

  bool isEnabled() const override { return gpus.is_caching; }

  // cuDNN sizes its workspace by this.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    if (is_detached) return stock->cacheInfo(device, largest);
    *largest = gpus.room(device);
  }

  double getMemoryFraction(DeviceIndex device) override {
    return is_detached ? stock->getMemoryFraction(device) : gpus.fraction(device);
  }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    is_detached ? stock->setMemoryFraction(fraction, device) : gpus.set_fraction(device, fraction);
  }

  // Takes over a cap from PYTORCH_ALLOC_CONF, or one set on the current GPU before the swap.
  void adopt_memory_fraction() {
    for (DeviceIndex device = 0; device < gpus.count(); ++device) {
      const double fraction = stock->initialized() && device == c10::cuda::current_device()
                                  ? stock->getMemoryFraction(device)
                                  : caching::CUDAAllocatorConfig::per_process_memory_fraction();
      if (fraction > 0 && fraction < 1) gpus.set_fraction(device, fraction);
    }
  }

  // ---- Statistics ----

  DeviceStats getDeviceStats(DeviceIndex device) override {
    if (is_detached) return stock->getDeviceStats(device);
    DeviceStats stats = gpus.statistics(device).report();
    if (has_foreign_pools_) add_statistics(stats, stock->getDeviceStats(device));
    return stats;
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    if (is_stock_in_use()) stock->resetAccumulatedStats(device);
    if (!is_detached) gpus.statistics(device).reset_totals();
  }

  void resetPeakStats(DeviceIndex device) override {
    if (is_stock_in_use()) stock->resetPeakStats(device);
    if (is_detached) return;
    check(mh_reset_peak_stats(gpus.heap(device)));
    gpus.statistics(device).reset_peaks();
  }

  caching::SnapshotInfo snapshot(MempoolId_t id, bool include_traces) override {
    const bool asks_stock = is_stock_in_use() || (history().is_on() && is_stock_native());
    auto result = asks_stock ? stock->snapshot(id, include_traces) : caching::SnapshotInfo{};
    result.device_traces.resize(gpus.count());
    // torch reads one of these for each power of two, whatever the allocator.
    result.config_metadata.roundup_power2_divisions.resize(16);
    for (DeviceIndex device = 0; device < gpus.count(); ++device) {
      auto* entries = include_traces ? &result.device_traces[device] : nullptr;
      auto segments = history().read(gpus.heap(device), device, entries);
      // NCCL attaches a tracker and then registers each segment that it finds here. Our pages move,
      // so it would go on to use stale ones. Memory that is not registered works in any collective.
      if (gpus.observers.has_trackers()) continue;
      for (SegmentInfo& segment : segments) {
        if (to_pool(id) != 0 && segment.owner_private_pool_id != id) continue;
        result.segments.push_back(std::move(segment));
      }
    }
    return result;
  }

  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    if (is_detached) return stock->getExpandableSegmentSizes(device);
    return {};
  }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    stock->attachOutOfMemoryObserver(observer);
    gpus.observers.add(std::move(observer));
  }

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    stock->attachAllocatorTraceTracker(tracker);
    gpus.observers.add(std::move(tracker));
  }

  // ---- Graphs and pools ----

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id, Pools::Filter filter) override {
    // A graph's filter accepts no stream until its capture begins, which is next.
    const bool is_capture =
        !filter(c10::cuda::getCurrentCUDAStream(device)) ||
        c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
    gpus.pools(device).begin(id, std::move(filter), is_capture, is_stock_in_use());
  }

  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    gpus.pools(device).end(id);
  }

  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    const bool is_foreign = source != nullptr;
    gpus.pools(device).retain(id, std::move(source), is_foreign || is_stock_in_use());
    if (is_foreign) has_foreign_pools_ = true;
  }

  void releasePool(DeviceIndex device, MempoolId_t id) override { gpus.pools(device).release(id); }

  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    return gpus.pools(device).use_count(id);
  }

  void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool is_shared) override {
    if (is_stocks(device, id)) return stock->setUseOnOOM(device, id, is_shared);
    if (!is_shared) return;
    TORCH_WARN_ONCE("metalheap ignores use_on_oom: a pool stays private.");
  }

  void setNoSplit(DeviceIndex device, MempoolId_t id) override {
    if (is_stocks(device, id)) return stock->setNoSplit(device, id);
    TORCH_WARN_ONCE("metalheap ignores no_split: blocks of a pool share its pages.");
  }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    const auto blocks = gpus.live_blocks(device, to_pool(id));
    if (is_stocks(device, id) && blocks.empty())
      return stock->checkPoolLiveAllocations(device, id, expected);
    return blocks.size() == expected.size() &&
           std::ranges::all_of(blocks, [&](auto& block) { return expected.count(block.address); });
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              MempoolId_t id) override {
    if (is_stocks(device, id)) return stock->getCheckpointState(device, id);
    return std::make_shared<Checkpoint>(to_pool(id), gpus.live_blocks(device, to_pool(id)));
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    if (!checkpoint) return stock->setCheckpointPoolState(device, std::move(state));
    caching::CheckpointDelta delta;
    delta.ptrs_freed = gpus.restore(device, *checkpoint);
    for (const Block& block : checkpoint->blocks) {
      delta.dataptrs_allocd.push_back(own(block.address, device));
    }
    return delta;
  }

  // ---- Other processes ----

  caching::ShareableHandle shareIpcHandle(void* address) override {
    const auto block = gpus.find(address);
    if (!block) return stock->shareIpcHandle(address);
    return PageSender::share(*block, read(mh_peek_stats, gpus.heap(block->device)).page_size);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (!ReceivedPages::recognises(handle)) return stock->getIpcDevPtr(std::move(handle));
    return ReceivedPages::open(handle, c10::cuda::current_device());
  }

  // ---- The history. Stock keeps that of its own blocks, and the annotations. ----

  bool isHistoryEnabled() override {
    return is_detached ? stock->isHistoryEnabled() : history().is_on();
  }

  void recordHistory(bool is_on, caching::CreateContextFn context, size_t most_entries,
                     caching::RecordContext when, bool clears,
                     const std::vector<std::string>& skipped) override {
    if (is_detached || is_stock_native()) {
      stock->recordHistory(is_on, context, most_entries, when, clears, skipped);
    }
    history().configure(is_on, context, most_entries, when, clears, skipped);
    if (!is_on) return;
    for (DeviceIndex device = 0; device < gpus.count(); ++device) {
      history().start_from(gpus.heap(device), device);
    }
    gpus.observers.begin_history();
  }

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    stock->recordAnnotation(notes);
  }

  void pushCompileContext(std::string& name) override {
    stock->pushCompileContext(name);
    History::compile_contexts.push_back(name);
  }

  void popCompileContext() override {
    stock->popCompileContext();
    if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
  }

  void setUserMetadata(const std::string& text) override {
    stock->setUserMetadata(text);
    History::user_metadata = text;
  }

  std::string getUserMetadata() override { return History::user_metadata; }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 12
  History::Context getContextForPointer(const void* address) override {
    const History::Context context = history().context_of(address);
    return context || !is_stock_in_use() ? context : stock->getContextForPointer(address);
  }
#endif

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  bool supportsUserMetadata() override { return !is_detached || stock->supportsUserMetadata(); }

  void annotateMemory(const void* address, const std::string& text) override {
    const auto block = gpus.find(const_cast<void*>(address));
    block ? history().annotate(*block, text) : stock->annotateMemory(address, text);
  }

  std::optional<c10::AllocationStreamInfo> allocation_stream_info(
      const void* address) const override {
    Gpus& gpus = const_cast<Adapter*>(this)->gpus;
    const auto block = gpus.find(const_cast<void*>(address));
    if (!block) return stock->allocation_stream_info(address);
    return {{gpus.streams(block->device).find(block->stream).unwrap(),
             gpus.pools(block->device).capture_of(block->address), block->pool != 0}};
  }
#endif

  // ---- What only the stock allocator does ----

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 12
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    if (is_detached) stock->attachOomRejectionObserver(std::move(observer));
  }
#endif

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13
  void markCaptureBegin(DeviceIndex device) override { stock->markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { stock->markCaptureEnd(device); }
#endif

 private:
  static c10::DataPtr own(void* address, DeviceIndex device) {
    return {address, address, free_block, {c10::kCUDA, device}};
  }

  cudaStream_t current_stream(DeviceIndex device) {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    gpus.streams(device).note(stream);
    return stream;
  }

  History& history() { return gpus.observers.history; }

  // The other, cudaMallocAsync, refuses to keep a history.
  bool is_stock_native() const { return stock->name() == "native"; }

  bool is_stock_in_use() const { return is_detached || has_foreign_pools_; }

  bool is_stocks(DeviceIndex device, MempoolId_t id) {
    return is_detached || gpus.pools(device).is_foreign(id);
  }

  // Stock empties its own cache before it fails, and knows nothing of ours.
  template <typename Request>
  std::invoke_result_t<Request> making_room(DeviceIndex device, Request request) {
    try {
      return request();
    } catch (const c10::OutOfMemoryError&) {
      if (!gpus.empty_cache(device)) throw;
    }
    return request();
  }

  std::atomic<bool> has_foreign_pools_ = false;
};

// Never destroyed: tensors outlive the interpreter.
inline Adapter* adapter = nullptr;

[[gnu::flatten]] inline void free_block(void* address) { adapter->raw_delete(address); }

}  // namespace metalheap::cuda
