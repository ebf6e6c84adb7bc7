// What the adapter's cases share.
#pragma once

#include "cuda/adapter.cpp"
#include "standin/c10_cuda.h"

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": " #condition)

namespace {

constexpr size_t MiB = 1 << 20;
constexpr c10::MempoolId_t kPool{7, 0};
mh_allocator* heaps[2];

std::string attach() {
  const char* failure = metalheap_cuda_attach(heaps, 2);
  return failure ? failure : "";
}

void use_gpu(c10::DeviceIndex device) {
  CUcontext context;
  cuDevicePrimaryCtxRetain(&context, current_device = device);
  cuCtxPushCurrent(context);
}

CUstream make_stream() {
  CUstream stream;
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

CUstream make_pooled_stream() { return *pooled_streams.insert(make_stream()).first; }

void limit_to(size_t bytes) {
  mh_settings settings{};
  settings.struct_size = sizeof settings;
  settings.memory_limit = bytes;
  mh_change_settings(heaps[0], &settings, MH_SETTING_MEMORY_LIMIT);
}

uint64_t spilled() { return metalheap::cuda::read(mh_peek_stats, heaps[0]).spilled; }

c10::DataPtr tensor(size_t size) { return caching::get()->allocate(size); }
CUdeviceptr address(const c10::DataPtr& data) { return reinterpret_cast<CUdeviceptr>(data.get()); }
auto allocated(int device = 0) { return caching::getDeviceStats(device).allocated_bytes[0]; }
auto reserved(int device = 0) { return caching::getDeviceStats(device).reserved_bytes[0]; }

void fill(const c10::DataPtr& data, unsigned char byte, CUstream stream = current_stream) {
  cuMemsetD8Async(address(data), byte, 512, stream);
}

int first_byte(const c10::DataPtr& data) {
  unsigned char byte;
  cuCtxSynchronize();
  cuMemcpyDtoH(&byte, address(data), 1);
  return byte;
}

template <typename Error>
bool fails_with(const char* words, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.msg().find(words) != std::string::npos;
  }
  return false;
}

void capture(const std::function<void()>& body) {
  static const CUstream stream = make_stream();
  bool has_begun = false;
  caching::beginAllocateToPool(0, kPool,
                               [&](CUstream asking) { return has_begun && asking == stream; });
  cuStreamBeginCapture(current_stream = stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  has_begun = true;
  body();
  CUgraph graph;
  cuStreamEndCapture(stream, &graph);
  caching::endAllocateToPool(0, kPool);
  current_stream = nullptr;
}

}  // namespace
