// torch's MPS streams, as far as an allocator needs them: which exist, and how to enter their
// queues.
#pragma once

#include <ATen/mps/MPSStream.h>
#include <dispatch/dispatch.h>
#include <metalheap.h>

#include <array>
#include <atomic>
#include <exception>

#include "metal.h"

namespace metalheap::mps {

using at::mps::MPSStream;

// The default stream, then the pool.
inline constexpr size_t kStreamCount = 33;

inline mh_stream id_of(MPSStream* stream) { return static_cast<mh_stream>(stream->unwrap().id()); }

class Streams {
 public:
  MPSStream* current() { return remember(at::mps::getCurrentMPSStream()); }

  MPSStream* find(c10::Stream stream) { return remember(at::mps::getStreamByID(stream.id())); }

  // The stream on whose serial queue this thread is running, or null.
  MPSStream* entered() {
    current();
    return static_cast<MPSStream*>(dispatch_get_specific(this));
  }

  // Runs `work` on the stream's serial queue, as all that touches its command buffer must.
  template <class Work>
  static void enter(MPSStream* stream, Work work) {
    struct Call {
      Work& work;
      std::exception_ptr error;
    } call{work, nullptr};
    dispatch_sync_f(stream->queue(), &call, [](void* context) {
      auto& call = *static_cast<Call*>(context);
      try {
        const metal::AutoreleasePool pool;
        call.work();
      } catch (...) {
        call.error = std::current_exception();
      }
    });
    if (call.error) std::rethrow_exception(call.error);
  }

 private:
  MPSStream* remember(MPSStream* stream) {
    auto& slot = seen_.at(id_of(stream));
    if (!slot.load(std::memory_order_acquire)) {
      dispatch_queue_set_specific(stream->queue(), this, stream, nullptr);
      slot.store(stream, std::memory_order_release);
    }
    return stream;
  }

  // By id. torch never destroys a stream.
  std::array<std::atomic<MPSStream*>, kStreamCount> seen_{};
};

}  // namespace metalheap::mps
