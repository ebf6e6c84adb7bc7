// Joins the allocator to torch's queue: its wishes to commit or wait become calls on the streams.
#pragma once

#include <metalheap.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "operators.h"
#include "queue.h"
#include "status.h"

namespace metalheap::mps {

class Pacer {
 public:
  Pacer(mh_allocator* heap, Queue& queue)
      : heap_(heap),
        queue_(queue),
        operators_([this](bool in_place) { before_operator(in_place); }) {}

  void start() {
    queue_.try_fences();
    check(mh_set_flush_callback(heap_, &flush, this));
    check(mh_set_wait_callback(heap_, queue_.has_fences() ? &wait : nullptr, this));
  }

  void stop() { operators_.listen(false); }

  // The operator that asked has yet to encode its work, so a commit here comes before that.
  void after_request() {
    queue_.note_use();
    const bool is_past_limit = follow_limit();
    if (!queue_.can_wait()) {
      if (is_past_limit) queue_.watch();
    } else if (take_commit_request() || is_past_limit) {
      queue_.commit();
    }
  }

  // MPSGraph may have committed by itself, and left its last work in a new command buffer.
  // Returns whether torch should commit that one now.
  bool after_graph(bool may_commit) {
    if (!queue_.streams.entered()) return false;
    queue_.watch();
    return may_commit && take_commit_request();
  }

 private:
  static constexpr std::chrono::milliseconds kLongestRelease{50};

  bool take_commit_request() {
    int32_t is_wanted = 0;
    check(mh_take_commit_request(heap_, &is_wanted));
    return is_wanted;
  }

  // Past the limit, each operator gets a command buffer of its own. Returns whether that is so.
  bool follow_limit() {
    const mh_stats stats = read_stats(heap_, mh_peek_stats);
    const bool is_past = stats.held > stats.limit && queue_.has_fences();
    operators_.listen(is_past);
    return is_past;
  }

  // Other operators commit when they ask for their output, and a view encodes nothing.
  void before_operator(bool writes_in_place) {
    if (!queue_.can_wait() || !follow_limit()) return;
    writes_in_place ? queue_.commit() : queue_.watch();
  }

  static int32_t wait(void* context) noexcept {
    auto& self = *static_cast<Pacer*>(context);
    return as_callback([&]() -> int32_t {
      if (!self.queue_.can_wait() || !self.queue_.wait_for_oldest()) return MH_FLUSH_UNSAFE;
      if (!self.queue_.is_drained()) return MH_FLUSH_DONE;
      self.await_release();
      return MH_WAIT_DRAINED;
    });
  }

  static int32_t flush(void* context) noexcept {
    auto& self = *static_cast<Pacer*>(context);
    return as_callback([&]() -> int32_t {
      if (!self.queue_.can_wait() || !self.queue_.flush()) return MH_FLUSH_UNSAFE;
      self.await_release();
      return MH_FLUSH_DONE;
    });
  }

  // A command buffer may let go of its buffers a little after it is reported finished. With nothing
  // queued, the allocator would take those for lost, and grow.
  void await_release() {
    const auto deadline = std::chrono::steady_clock::now() + kLongestRelease;
    while (!queue_.has_uncommitted_use()) {
      const uint64_t in_flight = read_stats(heap_, mh_get_stats).in_flight;
      if (in_flight <= held_elsewhere_ || std::chrono::steady_clock::now() > deadline) {
        held_elsewhere_ = in_flight;
        return;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  mh_allocator* const heap_;
  Queue& queue_;
  Operators operators_;
  // What stayed in flight last time. Something else retains it, so it is not waited for again.
  std::atomic<uint64_t> held_elsewhere_{0};
};

}  // namespace metalheap::mps
