// The streams on which torch works. Each GPU's heap is told of them, so that it need not wait for
// streams that other libraries may be capturing.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <unordered_map>

#include "../common/fork_safe_mutex.h"
#include "blocks.h"

namespace metalheap::cuda {

inline mh_stream name_of(c10::cuda::CUDAStream stream) {
  return reinterpret_cast<mh_stream>(stream.stream());
}

class Streams {
 public:
  Streams(mh_allocator* heap, c10::DeviceIndex device) : heap_(heap), device_(device) {
    check(mh_declare_stream(heap, 0));
  }

  void note(c10::cuda::CUDAStream stream) {
    if (stream.id() != 0 && stream.id() != latest_.load(std::memory_order_acquire)) declare(stream);
  }

  // A bare handle, which may be any library's.
  void note(cudaStream_t handle) { note(find(reinterpret_cast<mh_stream>(handle))); }

  c10::cuda::CUDAStream find(mh_stream name) {
    const std::lock_guard lock(mutex_);
    const auto found = pooled_.find(name);
    // An external stream's id is its address.
    const c10::StreamId id =
        found != pooled_.end() ? found->second : static_cast<c10::StreamId>(name);
    return c10::cuda::CUDAStream::unpack3(id, device_, c10::kCUDA);
  }

 private:
  // torch never destroys the streams of its pool, whose ids are odd.
  [[gnu::noinline]] void declare(c10::cuda::CUDAStream stream) {
    const bool is_pooled = stream.id() % 2 != 0;
    mh_declare_stream(heap_, is_pooled ? name_of(stream) : MH_EVERY_STREAM);
    const std::lock_guard lock(mutex_);
    if (is_pooled) pooled_.emplace(name_of(stream), stream.id());
    latest_.store(stream.id(), std::memory_order_release);
  }

  mh_allocator* const heap_;
  const c10::DeviceIndex device_;
  std::atomic<c10::StreamId> latest_ = 0;
  ForkSafeMutex mutex_;
  std::unordered_map<mh_stream, c10::StreamId> pooled_;
};

}  // namespace metalheap::cuda
