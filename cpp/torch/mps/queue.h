// The work that torch has queued for the GPU: committing it, waiting for it, and hearing of its
// end.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <limits>
#include <string_view>

#include "failures.h"
#include "fences.h"
#include "streams.h"

namespace metalheap::mps {

class Queue {
 public:
  Streams streams;

  explicit Queue(Interrupt interrupt) : fences_(interrupt) {
    pthread_atfork(nullptr, nullptr, [] { is_forked_ = true; });
  }

  // Tries a fence on a command buffer of its own: its handler must read the status, and run where
  // can_wait() is false. Without fences, only synchronize() works.
  void try_fences() {
    TORCH_CHECK(can_wait(), "cannot install from inside a dispatch queue");
    MPSStream* stream = streams.current();
    Streams::enter(stream, [&] {
      commit_and_wait(stream);
      has_fences_ = false;
      commit_on_queue(stream);
      commit_and_wait(stream);
    });
    fences_.wait(kAll, kShortPatience);
  }

  bool has_fences() const { return has_fences_.load(std::memory_order_acquire); }

  // Not on any dispatch queue. On a stream's, or one entered from there, entering the stream's
  // would deadlock and a commit would end an open encoder. In a completion handler, a wait would
  // hold up the handlers that it is waiting for.
  static bool can_wait() { return !is_forked_ && is_plain_thread(); }

  // ---- Committing ----

  // The current stream's open command buffer may hold buffers that the allocator will want back.
  void note_use() {
    if (!is_forked_) used_streams_ |= bit_of(streams.current());
  }

  bool has_uncommitted_use() const { return used_streams_ != 0; }

  // Fences the open command buffer, so that its status is read whoever commits it.
  void watch() {
    if (is_forked_ || !has_fences()) return;
    if (MPSStream* entered = streams.entered()) {
      const metal::AutoreleasePool pool;
      watch_on_queue(entered);
    } else if (can_wait()) {
      MPSStream* stream = streams.current();
      Streams::enter(stream, [&] { watch_on_queue(stream); });
    }
  }

  // Only where can_wait(), like all that follows.
  void commit() {
    if (!has_fences()) return;
    if (fences_.queued() >= kMostQueued && !fences_.wait(1, kShortPatience)) return watch();
    note_use();
    commit_used_streams();
  }

  // ---- Waiting ----

  bool is_drained() { return fences_.queued() == 0 && !has_uncommitted_use(); }

  // Returns false on Ctrl-C or if the GPU is stuck.
  bool wait_for_oldest() {
    // With a second one queued, the GPU has work to go on with when the wait ends.
    if (fences_.queued() < 2) commit_used_streams();
    return fences_.wait(1, kShortPatience);
  }

  // synchronize(), except that it returns false on Ctrl-C or if the GPU is stuck.
  bool flush() {
    if (has_fences()) {
      if (fences_.queued() >= kMostQueued && !fences_.wait(1, kLongPatience)) return false;
      used_streams_ = ~uint64_t{0};
      commit_used_streams();
      if (!fences_.wait(kAll, kLongPatience)) return false;
    } else {
      used_streams_ = 0;
    }
    synchronize();
    return true;
  }

  // Commits and waits for every stream, and throws the GPU's error if there was one.
  //
  // torch's deviceSynchronize() will not do. Before 2.15 it skips the other streams, and commits
  // without taking the queue, under the feet of any other thread that is encoding.
  void synchronize() {
    streams.for_each([&](MPSStream* stream) {
      Streams::enter(stream, [&] {
        if (has_fences()) watch_on_queue(stream);
        commit_and_wait(stream);
      });
    });
  }

  // ---- Failures ----

  // Throws for a command buffer that has failed, unless torch has raised that already. The work
  // behind it is finished first, so that a program that retries does not meet the same failure.
  void raise_failure() {
    if (!has_failed_ || !can_wait()) return;
    has_failed_ = false;
    if (!flush()) has_failed_ = true;
  }

  // Makes the open command buffer report a failure, though it runs as usual.
  void rehearse_failure() {
    MPSStream* stream = streams.current();
    Streams::enter(stream, [=] {
      metal::add_completed_handler(metal::root_of(stream->commandBuffer()), ^(void*) {
        post_failure(stream, metal::kErrorOutOfMemory);
      });
    });
  }

 private:
  // After a wait that was only to save memory, growing is the lesser harm. At the limit it is not.
  static constexpr std::chrono::seconds kShortPatience{2}, kLongPatience{60};
  // At 64, Metal blocks the making of a command buffer, and nothing can interrupt that.
  static constexpr size_t kMostQueued = 30;
  static constexpr size_t kAll = std::numeric_limits<size_t>::max();

  static uint64_t bit_of(MPSStream* stream) { return uint64_t{1} << id_of(stream); }

  // Outside any queue, libdispatch names the main queue or a global one.
  static bool is_plain_thread() {
    const std::string_view label = dispatch_queue_get_label(DISPATCH_CURRENT_QUEUE_LABEL);
    return label == "com.apple.main-thread" || label.starts_with("com.apple.root.");
  }

  void commit_used_streams() {
    const uint64_t used = used_streams_.exchange(0);
    streams.for_each([&](MPSStream* stream) {
      if (used & bit_of(stream)) Streams::enter(stream, [&] { commit_on_queue(stream); });
    });
  }

  void commit_on_queue(MPSStream* stream) {
    watch_on_queue(stream);
    stream->synchronize(at::mps::SyncType::COMMIT);
    watch_on_queue(stream);
  }

  // What MPSStream::addCompletedHandler does. That enters the queue itself, so it cannot be used
  // from there, nor in one step with a commit.
  void watch_on_queue(MPSStream* stream) {
    void* commands = metal::root_of(stream->commandBuffer());
    const auto fence = fences_.open(stream, commands);
    if (!fence) return;
    const Fences::Id id = *fence;
    metal::add_completed_handler(commands, ^(void* finished) {
      read_status(stream, finished);
      fences_.pass(id);
    });
  }

  void read_status(MPSStream* stream, void* commands) noexcept {
    const uintptr_t status = metal::status(commands);
    if (status == metal::kStatusError) {
      if (!kTorchReadsEveryStatus) post_failure(stream, metal::error_code(commands));
      has_failed_ = true;
    } else if (status == metal::kStatusCompleted && !is_plain_thread()) {
      has_fences_ = true;
    }
  }

  // Neither Metal nor dispatch queues survive a fork.
  static inline std::atomic<bool> is_forked_{false};
  Fences fences_;
  std::atomic<bool> has_fences_{false}, has_failed_{false};
  std::atomic<uint64_t> used_streams_{0};
};

}  // namespace metalheap::mps
