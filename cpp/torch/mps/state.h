// All that the MPS adapter remembers.
#pragma once

#include <metalheap.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "../common/fork_safe_mutex.h"
#include "../patches/mps_singleton.h"
#include "notes.h"
#include "pacer.h"
#include "status.h"
#include "watermarks.h"

namespace metalheap::mps {

class State {
 public:
  mh_allocator* const heap;
  Singleton singleton;
  Queue queue;
  Pacer pacer;
  Notes notes;

  State(mh_allocator* heap, Interrupt interrupt)
      : heap(heap), queue(interrupt), pacer(heap, queue) {
    const auto working_set = singleton.stock().getRecommendedMaxMemory();
    TORCH_CHECK(working_set == stats(mh_peek_stats).device_size,
                "torch and metalheap have chosen different GPUs");
  }

  // ---- The swap ----

  bool is_active() const { return is_active_; }

  bool can_bring_commits_forward() const { return can_bring_commits_forward_; }

  // Call it again after a change of settings, which the stock allocator's cap must follow.
  template <class Subclass>
  void activate() {
    if (!is_active_) {
      can_bring_commits_forward_ = queue.try_stream();
      pacer.start();
    }
    const std::lock_guard lock(mutex_);
    if (!is_active_) watermarks_.take_from(singleton.stock());
    is_active_ = true;
    singleton.become<Subclass>();
    apply(watermarks_);
  }

  // The stock allocator cannot answer for our buffers, so its table returns with the last of them.
  void deactivate() {
    pacer.stop();
    const std::lock_guard lock(mutex_);
    if (is_active_.exchange(false)) watermarks_.return_to(singleton.stock());
    restore_if_unused();
  }

  // ---- Buffers ----

  void* allocate(size_t size) {
    void* buffer = nullptr;
    check(mh_allocate(heap, size, id_of(queue.streams.current()), 0, &buffer));
    if (buffer) ++live_buffers_;
    return buffer;
  }

  // Returns false for a buffer that is not ours.
  bool free(void* buffer) {
    notes.forget(buffer);
    pacer.before_free(buffer);
    const mh_status status = mh_free(heap, buffer);
    if (status == MH_OK && --live_buffers_ == 0 && !is_active_) {
      const std::lock_guard lock(mutex_);
      restore_if_unused();
    }
    return status != MH_FOREIGN_ADDRESS;
  }

  std::optional<mh_block> find(const void* buffer) const {
    auto block = sized<mh_block>();
    if (!buffer || mh_get_block(heap, buffer, &block) != MH_OK) return std::nullopt;
    return block;
  }

  // ---- Settings and statistics ----

  mh_settings settings() {
    auto settings = sized<mh_settings>();
    check(mh_get_settings(heap, &settings));
    return settings;
  }

  template <class Change>
  void change_watermarks(Change change) {
    const std::lock_guard lock(mutex_);
    Watermarks changed = watermarks_;
    change(changed);
    apply(changed);
    watermarks_ = changed;
  }

  bool commits_after_graphs() {
    const std::lock_guard lock(mutex_);
    return watermarks_.commits_after_graphs();
  }

  mh_stats stats(mh_status (*read)(mh_allocator*, mh_stats*)) { return read_stats(heap, read); }

  mh_stats start_of_totals() {
    const std::lock_guard lock(mutex_);
    return start_of_totals_;
  }

  void restart_totals() {
    const std::lock_guard lock(mutex_);
    start_of_totals_ = stats(mh_peek_stats);
  }

 private:
  void apply(const Watermarks& watermarks) {
    auto changed = sized<mh_settings>();
    const uint32_t fields = watermarks.apply_to(changed);
    check(mh_change_settings(heap, &changed, fields));
    watermarks.cap(singleton.stock(), stats(mh_peek_stats).cap);
  }

  void restore_if_unused() {
    if (!is_active_ && live_buffers_ == 0) singleton.restore();
  }

  ForkSafeMutex mutex_;
  std::atomic<bool> is_active_{false};
  bool can_bring_commits_forward_ = false;
  std::atomic<size_t> live_buffers_{0};
  Watermarks watermarks_;
  mh_stats start_of_totals_{};
};

// A global, since `this` in the adapter is torch's object. Tensors outlive exit, so it does too.
inline State* state = nullptr;

}  // namespace metalheap::mps
