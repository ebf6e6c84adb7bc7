// As much of a CUDA build of torch as the adapter calls, over the stand-in driver.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda.h>
#include <torch/headeronly/version.h>

#include <set>

namespace caching = c10::cuda::CUDACachingAllocator;

inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local CUstream current_stream = nullptr;

// Those that stand for streams of torch's pool, whose ids are odd. Any other is external.
inline std::set<CUstream> pooled_streams;

inline c10::cuda::CUDAStream wrap(CUstream stream, c10::DeviceIndex device) {
  const int64_t id = reinterpret_cast<int64_t>(stream) + pooled_streams.count(stream);
  return c10::cuda::CUDAStream(c10::Stream(c10::Stream::UNSAFE, {c10::kCUDA, device}, id));
}

// Hands out the CPU's memory, and logs what else it is asked.
struct Stock : caching::CUDAAllocator {
  using Index = c10::DeviceIndex;
  using Id = c10::MempoolId_t;
  std::string log;
  std::set<void*> blocks;
  int64_t peak = 0;
  double fraction = 1;
  std::map<Id, int> pool_users;
  std::vector<caching::AllocatorTraceTracker> trackers;
  size_t needs_free = 0;  // It runs out unless the GPU has this much free.

  static void drop(void* address) { caching::get()->raw_delete(address); }
  c10::DataPtr allocate(size_t size) override {
    void* address = raw_alloc(size);
    return {address, address, drop, {c10::kCUDA, current_device}};
  }
  void* raw_alloc(size_t size) override { return raw_alloc_with_stream(size, nullptr); }
  void* raw_alloc_with_stream(size_t size, cudaStream_t) override {
    size_t free, total;
    cuMemGetInfo(&free, &total);
    TORCH_CHECK_WITH(OutOfMemoryError, free >= needs_free, "stock is out of memory");
    peak += size;
    return *blocks.insert(malloc(size)).first;
  }
  void raw_delete(void* address) override {
    TORCH_CHECK(blocks.erase(address), "invalid device pointer");
    free(address);
  }
  caching::DeviceStats getDeviceStats(Index) override {
    caching::DeviceStats stats;
    stats.reserved_bytes[0].peak = peak;
    stats.allocation[0].current = static_cast<int64_t>(blocks.size());
    return stats;
  }
  std::string name() override { return "native"; }
  bool initialized() override { return true; }
  double getMemoryFraction(Index) override { return fraction; }
  void recordStream(const c10::DataPtr&, c10::cuda::CUDAStream) override { log += "record "; }
  void createOrIncrefPool(Index, Id id, std::shared_ptr<CUDAAllocator>) override {
    ++pool_users[id];
  }
  int getPoolUseCount(Index, Id id) override { return pool_users[id]; }
  void setNoSplit(Index, Id) override { log += "whole "; }
  void beginAllocateToPool(Index, Id id, std::function<bool(cudaStream_t)>) override {
    ++pool_users[id];
    log += "begin ";
  }
  void endAllocateToPool(Index, Id) override { log += "end "; }
  void releasePool(Index, Id id) override {
    TORCH_CHECK(pool_users[id]-- > 0, "no such pool");
    log += "release ";
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    trackers.push_back(tracker);
  }
  caching::SnapshotInfo snapshot(Id, bool) override {
    caching::SnapshotInfo result;
    result.segments.resize(blocks.size());
    return result;
  }
  void enablePeerAccess(Index, Index) override { log += "peer "; }

  using CUDAAllocator::recordStream;
  void copy_data(void*, const void*, size_t) const override {}
  void init(int) override {}
  void setMemoryFraction(double, Index) override {}
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Index) override { return {}; }
  void emptyCache(Id) override {}
  void enable(bool) override {}
  bool isEnabled() const override { return true; }
  void cacheInfo(Index, size_t*) override {}
  void* getBaseAllocation(void* address, size_t*) override { return address; }
  void resetAccumulatedStats(Index) override {}
  void resetPeakStats(Index) override {}
  caching::ShareableHandle shareIpcHandle(void*) override { return {}; }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { return {}; }
  bool isHistoryEnabled() override { return false; }
  void recordHistory(bool, caching::CreateContextFn, size_t, caching::RecordContext, bool,
                     const std::vector<std::string>&) override {}
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver) override {}
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 12
  void attachOomRejectionObserver(caching::OomRejectionObserver) override {}
#endif
  cudaError_t memcpyAsync(void*, int, const void*, int, size_t, cudaStream_t, bool) override {
    return cudaSuccess;
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(Index, Id) override { return {}; }
  caching::CheckpointDelta setCheckpointPoolState(
      Index, std::shared_ptr<caching::AllocatorState>) override {
    return {};
  }
};

inline Stock stock;
inline std::string last_copy;

namespace c10::cuda {
std::atomic<caching::CUDAAllocator*> CUDACachingAllocator::allocator = &stock;
void CUDACachingAllocator::CUDAAllocatorConfig::parseArgs(const std::string&) {}
DeviceIndex current_device() { return ::current_device; }
CUDAStream getCurrentCUDAStream(DeviceIndex) { return wrap(current_stream, ::current_device); }
cudaStream_t CUDAStream::stream() const { return reinterpret_cast<cudaStream_t>(id() & ~1); }
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 15
CUDAErrorLogCapture::CUDAErrorLogCapture() noexcept = default;
void c10_cuda_check_implementation(int32_t error, const char*, const char*, uint32_t, bool,
                                   CUDAErrorLogCapture*) {
#else
void c10_cuda_check_implementation(int32_t error, const char*, const char*, uint32_t, bool) {
#endif
  TORCH_CHECK(error == 0, "CUDA error");
}
}  // namespace c10::cuda

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return static_cast<cudaError_t>(cuMemGetInfo(free, total));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return static_cast<cudaError_t>(
      cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  *id = 42;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) {
  last_copy = "direct";
  return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void*, int, const void*, int, size_t, cudaStream_t) {
  last_copy = "peer";
  return cudaSuccess;
}
