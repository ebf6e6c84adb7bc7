// Hears of every address that is taken, from install() on, and of operators while they are
// recorded.
//
// A storage is dropped, or is a recipe's input, only while no code but torch's kernels and
// borrowers has had its address. One that is missing comes back before anything can look at it.
#pragma once

#include <pthread.h>

#include "../addresses/callers.h"
#include "../addresses/extensions.h"
#include "../patches/storage_release.h"
#include "operation.h"

namespace metalheap::recompute {

class Listener {
 public:
  static constexpr bool kNeedsTensors = true;

  // Once, after mh_create and before any tensor is made. The adapter then passes on what
  // patches::TensorAccess hears. False if storages cannot be followed.
  static bool start(Backend backend) {
    addresses::Callers::all();
    auto* values = new Values(std::move(backend), &observer::Observer<Listener>::listen);
    replayer_ = new Replayer(*values);
    values_ = values;
    pthread_atfork(nullptr, nullptr, [] { is_orphan_ = true; });
    return patches::StorageRelease::install(&note_release);
  }

  // It first brings back all that is missing, and so may throw.
  static void enable(bool is_wanted, bool is_checked) {
    if (!is_active()) return;
    const auto finish = c10::make_scope_exit(resume);
    pause();
    const Values::Turn turn(*values_);
    values_->connect(is_wanted && !addresses::Extensions::unfollowed(), is_checked);
  }

  // Brings back all that is missing, and forgets every recipe. `resume` follows, also if it throws.
  static void pause() {
    if (!is_active()) return;
    values_->pause();
    if (values_->is_recording()) replayer_->retire_all();
  }

  static void resume() {
    if (is_active()) values_->resume();
  }

  static void note_import() {
    if (!addresses::Extensions::unfollowed()) return;
    try {
      enable(false, false);
    } catch (const c10::Error& error) {
      // It is tried again soon.
      TORCH_WARN_ONCE(error.msg());
    }
  }

  // For torch.save, which goes on to read the storage with no tensor. False unless it is private.
  static bool keep_if_private(c10::StorageImpl& storage) {
    if (!is_active() || !values_->backend.follows(&storage)) return false;
    replayer_->keep(storage);
    const Values::Turn turn(*values_);
    return values_->is_private(storage);
  }

  // Of a large storage on the backend's type of device.
  static void note_access(const addresses::Access& access) {
    if (values_) judge_access(access);
  }

  static void begin(const observer::Operator& call) { begin_inner(call); }
  static void end(const observer::Operator& call) { end_inner(call); }

  static void begin_inner(const observer::Operator& call) {
    if (is_orphan_ || OwnOperators::are_running()) return;
    // A part of a kernel whose operator is running on another thread.
    if (!running_ && at::in_parallel_region()) return;
    if (!running_)
      running_ = new Operation(*values_, *replayer_, !addresses::Extensions::running());
    running_->enter(call);
  }

  static void end_inner(const observer::Operator& call) {
    if (is_orphan_ || OwnOperators::are_running() || !running_ || !running_->innermost().is(call))
      return;
    Values::Device* used = nullptr;
    {
      const auto finish = c10::make_scope_exit([] {
        if (running_->is_over()) delete std::exchange(running_, nullptr);
      });
      used = running_->leave(call);
    }
    if (used && !at::in_parallel_region()) replayer_->finish_operators(*used, 0, true);
    if (running_ || ++operators_ % kOperatorsPerReport != 0) return;
    note_import();
    for (Values::Device& each : values_->devices)
      replayer_->finish_operators(each, kOperatorsPerReport, false);
  }

 private:
  // Reporting each would cost more than the smallest take.
  static constexpr uint32_t kOperatorsPerReport = 64;

  static bool is_active() { return values_ && !is_orphan_.load(std::memory_order_relaxed); }

  [[gnu::noinline]] static void judge_access(const addresses::Access& access) {
    c10::StorageImpl& storage = access.storage;
    if (is_orphan_) {
      TORCH_CHECK(
          operators::address_of(storage) || !values_->is_recording(),
          "metalheap had dropped this tensor to recompute it later, when native code forked. "
          "Set METALHEAP_RECOMPUTE=0");
      return;
    }
    addresses::Callers& callers = addresses::Callers::all();
    if (OwnOperators::are_running()) return;
    if (!access.site || !access.is_on_default_stream) return replayer_->expose(storage);
    if (running_ &&
        (access.is_operators || callers.is_kernel() || running_->innermost().makes(access))) {
      return running_->note_access(storage);
    }
    // With no operator to go by, only how deep it lies tells a kernel.
    if (!values_->is_recording() && (access.is_operators || callers.is_kernel())) return;
    if (at::in_parallel_region() && callers.is_kernel() && !is_idle_value(storage)) return;
    callers.pin_reason() ? replayer_->expose(storage) : replayer_->keep(storage);
  }

  static bool is_idle_value(c10::StorageImpl& storage) {
    const Values::Turn turn(*values_);
    const std::optional<Values::Ref> value = values_->find(storage);
    return value && (*value)->uses == 0;
  }

  static void note_release(c10::StorageImpl& storage) {
    if (!is_active() || !values_->has_records()) return;
    const Values::Turn turn(*values_);
    values_->forget(storage);
  }

  static inline Values* values_ = nullptr;
  static inline Replayer* replayer_ = nullptr;
  static inline std::atomic<bool> is_orphan_ = false;
  static inline std::atomic<uint32_t> operators_ = 0;
  // A pointer, since operators may run after the thread's own objects have been destroyed.
  static inline thread_local Operation* running_ = nullptr;
};

}  // namespace metalheap::recompute
