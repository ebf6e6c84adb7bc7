// The calling thread's own stream: fencing its work, and having that committed.
//
// Another thread's stream is never touched. That thread may be waiting on its command buffer, or
// holding its encoder, outside the stream's queue. A handler or a commit would then abort.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string_view>

#include "../patches/mps_stream_fields.h"
#include "fences.h"
#include "streams.h"

namespace metalheap::mps {

class Queue {
 public:
  Streams streams;
  Fences fences;

  explicit Queue(Interrupt interrupt) : fences(interrupt) {
    pthread_atfork(nullptr, nullptr, [] { is_forked_ = true; });
  }

  // Throws unless fences work, and the stream's fields mean what they did. Returns whether torch's
  // commit can be brought forward, which its profiler prevents.
  bool try_stream() {
    TORCH_CHECK(can_wait(), "cannot install from inside a dispatch queue");
    MPSStream* stream = streams.current();
    const auto has_run = std::make_shared<std::atomic<bool>>(false);
    bool commits_early = false;
    Streams::enter(stream, [&] {
      stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT);
      const bool was_closed = !fields::open_commands(stream);
      void* commands = stream->commandBuffer();
      TORCH_CHECK(was_closed && fields::open_commands(stream) == commands,
                  "torch's MPS stream does not keep its command buffer as it did");
      void* root = metal::root_of(commands);
      const bool was_open = !metal::is_committed(root);
      const auto report = has_run;
      metal::add_completed_handler(root, ^(void* finished) {
        *report = was_open && metal::is_committed(finished) && !is_plain_thread();
      });
      fence_on_queue(stream);
      fields::bring_commit_forward(stream);
      stream->commitIfNeeded();
      commits_early = !fences.covers(stream);
      stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT);
    });
    fences.wait_for_all(kShortPatience);
    TORCH_CHECK(*has_run, "no completion handler saw its command buffer end");
    return commits_early;
  }

  // Neither Metal nor dispatch queues survive a fork.
  static bool is_forked() { return is_forked_; }

  // Not on any dispatch queue. On a stream's, or one entered from there, entering the stream's
  // would deadlock and a commit would end an open encoder. In a completion handler, a wait would
  // hold up the handlers that it is waiting for.
  static bool can_wait() { return !is_forked_ && is_plain_thread(); }

  // The stream that this thread may fence just now, or null.
  MPSStream* own_stream() {
    if (is_forked_) return nullptr;
    return is_plain_thread() ? streams.current() : streams.entered();
  }

  // ---- For own_stream(), or any stream that the caller has named where can_wait() ----

  void fence(MPSStream* stream) {
    if (!fences.covers(stream)) on_queue(stream, [&] { fence_on_queue(stream); });
  }

  // Has torch commit at the end of its next kernel, where it might have done so anyway. A commit
  // here would end an encoder that the code making the request may be holding.
  void commit_after_next_kernel(MPSStream* stream, bool must) {
    if (must && can_wait()) make_room(stream, kShortPatience);
    on_queue(stream, [&] {
      fence_on_queue(stream);
      fields::bring_commit_forward(stream);
    });
  }

  // ---- Only where can_wait() ----

  Fences::Wait wait_for_oldest(bool may_drain) {
    return fences.wait_for_oldest(may_drain, kShortPatience);
  }

  // Commits this thread's stream, waits for what any stream has committed, and throws the GPU's
  // error if there was one. Returns false on Ctrl-C or if the GPU is stuck.
  bool flush() {
    MPSStream* stream = streams.current();
    if (!make_room(stream, kLongPatience)) return false;
    Streams::enter(stream, [&] {
      if (fields::is_idle(stream)) return;
      fence_on_queue(stream);
      stream->synchronize(at::mps::SyncType::COMMIT);
    });
    if (!fences.wait_for_all(kLongPatience)) return false;
    Streams::enter(stream, [&] { stream->checkLastError(); });
    return true;
  }

  void synchronize() {
    MPSStream* stream = streams.current();
    Streams::enter(stream, [&] { stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT); });
  }

 private:
  // After a wait that was only to save memory, growing is the lesser harm. At the limit it is not.
  static constexpr std::chrono::seconds kShortPatience{2}, kLongPatience{60};
  // torch skips its commit at 32. At 64, Metal blocks the making of a command buffer, and nothing
  // can interrupt that.
  static constexpr uint32_t kMostInFlight = 30;

  // Outside any queue, libdispatch names the main queue or a global one.
  static bool is_plain_thread() {
    const std::string_view label = dispatch_queue_get_label(DISPATCH_CURRENT_QUEUE_LABEL);
    return label == "com.apple.main-thread" || label.starts_with("com.apple.root.");
  }

  template <class Work>
  static void on_queue(MPSStream* stream, Work work) {
    if (is_plain_thread()) return Streams::enter(stream, work);
    const metal::AutoreleasePool pool;
    work();
  }

  // Returns false if it gave up.
  bool make_room(MPSStream* stream, Fences::Clock::duration patience) {
    auto outcome = Fences::Wait::kDone;
    while (outcome == Fences::Wait::kDone && fields::in_flight(stream) >= kMostInFlight) {
      outcome = fences.wait_for_oldest(true, patience, stream);
    }
    return outcome != Fences::Wait::kGivenUp;
  }

  // What MPSStream::addCompletedHandler does. That enters the queue itself, so it cannot be used
  // from there.
  void fence_on_queue(MPSStream* stream) {
    void* commands = metal::root_of(stream->commandBuffer());
    // Another thread that shares the stream is waiting for it.
    if (metal::is_committed(commands)) return;
    const auto fence = fences.add(stream, commands);
    if (!fence) return;
    const Fences::Id id = *fence;
    metal::add_completed_handler(commands, ^(void*) {
      fences.pass(stream, id);
    });
  }

  static inline std::atomic<bool> is_forked_{false};
};

}  // namespace metalheap::mps
