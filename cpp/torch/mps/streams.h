// torch's MPS streams, as far as an allocator needs them: which exist, and how to enter their
// queues.
#pragma once

#include <ATen/mps/MPSStream.h>
#include <dispatch/dispatch.h>
#include <metalheap.h>
#include <torch/headeronly/version.h>

#include <array>
#include <atomic>
#include <exception>

#include "metal.h"

namespace metalheap::mps {

using at::mps::MPSStream;

inline mh_stream id_of(MPSStream* stream) { return static_cast<mh_stream>(stream->unwrap().id()); }

class Streams {
 public:
  MPSStream* current() { return remember(at::mps::getCurrentMPSStream()); }

  mh_stream find(c10::Stream stream) {
#if TORCH_VERSION_MINOR >= 15
    return id_of(remember(at::mps::getStreamByID(stream.id())));
#else
    return static_cast<mh_stream>(stream.id());
#endif
  }

  // The stream on whose serial queue this thread is running, or null.
  MPSStream* entered() {
    current();
    return static_cast<MPSStream*>(dispatch_get_specific(this));
  }

  // Every stream seen so far.
  template <class Visit>
  void for_each(Visit visit) {
    remember(at::mps::getDefaultMPSStream());
    current();
    for (auto& slot : seen_) {
      if (auto* stream = slot.load(std::memory_order_acquire)) visit(stream);
    }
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

  // By id: the default stream, then the pool. torch never destroys one.
  std::array<std::atomic<MPSStream*>, 33> seen_{};
};

}  // namespace metalheap::mps
