// Joins the allocator to torch's queue: its questions and wishes become calls on the streams.
#pragma once

#include <metalheap.h>

#include "last_uses.h"
#include "operators.h"
#include "queue.h"
#include "status.h"

namespace metalheap::mps {

class Pacer {
 public:
  Pacer(mh_allocator* heap, Queue& queue)
      : heap_(heap),
        queue_(queue),
        last_uses_(queue.fences),
        operators_([this] { before_kernel(); }) {}

  void start() {
    check(mh_set_use_callback(heap_, &is_queued, this));
    check(mh_set_flush_callback(heap_, &flush, this));
    check(mh_set_wait_callback(heap_, &wait, this));
  }

  void stop() { operators_.listen(false); }

  void after_request(const void* buffer) {
    last_uses_.hand_out(buffer, queue_.streams.current());
    before_kernel();
  }

  // Stock encodes an event on that stream here. It may never make a request, so it gets a fence.
  void record(const void* buffer, MPSStream* stream) {
    if (Queue::is_forked()) return;
    if (queue_.can_wait()) queue_.fence(stream);
    last_uses_.record(buffer, stream);
  }

  void before_free(const void* buffer) {
    if (!Queue::is_forked()) last_uses_.free(buffer);
  }

 private:
  void before_kernel() {
    MPSStream* stream = queue_.own_stream();
    if (!stream) return;
    int32_t wanted = MH_COMMIT_NOT_YET;
    check(mh_take_commit_request(heap_, &wanted));
    operators_.listen(wanted == MH_COMMIT_EACH);
    if (wanted == MH_COMMIT_NOT_YET) return queue_.fence(stream);
    queue_.commit_after_next_kernel(stream, wanted == MH_COMMIT_EACH);
  }

  static int32_t is_queued(void* context, const void* buffer) noexcept {
    return static_cast<Pacer*>(context)->last_uses_.is_queued(buffer);
  }

  static int32_t wait(void* context, int32_t may_drain) noexcept {
    Queue& queue = static_cast<Pacer*>(context)->queue_;
    return as_callback([&]() -> int32_t {
      const auto outcome =
          queue.can_wait() ? queue.wait_for_oldest(may_drain) : Fences::Wait::kNone;
      if (outcome == Fences::Wait::kDrained) return MH_WAIT_DRAINED;
      return outcome == Fences::Wait::kDone ? MH_FLUSH_DONE : MH_FLUSH_UNSAFE;
    });
  }

  static int32_t flush(void* context) noexcept {
    Queue& queue = static_cast<Pacer*>(context)->queue_;
    return as_callback([&]() -> int32_t {
      return queue.can_wait() && queue.flush() ? MH_FLUSH_DONE : MH_FLUSH_UNSAFE;
    });
  }

  mh_allocator* const heap_;
  Queue& queue_;
  LastUses last_uses_;
  Operators operators_;
};

}  // namespace metalheap::mps
