// Hears of every operator and of every address that is taken, and so decides which tensors may
// move.
//
// An address may be taken only within an operator that has the storage: by torch's own code, or by
// the borrower whose operator it is. Taken in any other way, it pins the storage.
#pragma once

#include "idle_listener.h"
#include "operation.h"

namespace metalheap::paging {

using addresses::Callers;

class Listener {
 public:
  static constexpr bool kNeedsTensors = true;

  // Once, after mh_create. The adapter then passes on what patches::TensorAccess hears.
  static void start(Backend& backend) {
    Callers::all();
    storages_ = new Storages(backend, &observer::Observer<Listener>::listen,
                             &observer::Observer<IdleListener>::listen);
    IdleListener::start(*storages_);
  }

  static Storages& storages() { return *storages_; }

  static void note_allocation(void* address, size_t size, c10::DeviceIndex device,
                              mh_stream stream) {
    if (!has_allocated_.load(std::memory_order_relaxed)) has_allocated_ = true;
    if (size <= operators::kLargestUnwatched) return;
    running_ ? running_->note_allocation(address, stream)
             : IdleListener::note_allocation(address, device, stream);
  }

  static void note_free(void* address) {
    if (running_) running_->note_free(address);
    if (storages_) storages_->note_free(address);
  }

  // A storage is dropped, or gets the memory of a replay's result.
  static void swap(c10::StorageImpl& storage, c10::StorageImpl& other) {
    const Storages::Turn turn(*storages_);
    storages_->swap(storage, other);
    if (running_) running_->adopt(storage);
  }

  // Whether it comes from a trusted operator's own code.
  static bool is_operators(const addresses::Access& access) {
    if (!running_) return IdleListener::permits(access);
    return !running_->pin_reason() && running_->innermost().makes(access);
  }

  static void note_access(const addresses::Access& access) {
    const bool needs_nothing =
        access.is_operators && (!running_ || running_->innermost().is_view());
    if (!needs_nothing && is_followed(access.storage)) judge_access(access);
  }

  // After Python has imported a library.
  static void note_import() {
    if (storages_->is_orphan()) return;
    const Storages::Turn turn(*storages_);
    storages_->look_for_libraries();
  }

  static void begin(const observer::Operator& call) {
    if (storages_->is_orphan()) return observer::Observer<Listener>::listen(false);
    const operators::Traits& traits = operators::traits_of(call);
    running_ = new Operation(*storages_, traits);
    if (const auto* extension = addresses::Extensions::running()) {
      running_->distrust(extension->pin_reason.c_str());
    }
    running_->enter(call, traits);
  }

  static void begin_inner(const observer::Operator& call) {
    if (running_) running_->enter(call, operators::traits_of(call));
  }

  static void end_inner(const observer::Operator& call) {
    if (running_) running_->leave(call);
  }

  static void end(const observer::Operator& call) {
    const std::unique_ptr<Operation> operation(std::exchange(running_, nullptr));
    if (!operation || storages_->is_orphan()) return;
    operation->leave(call);
    if (operation->finish() || !has_allocated_ || ++unreported_ % kOperatorsPerCount != 0) return;
    const Storages::Turn turn(*storages_);
    for (c10::DeviceIndex device = 0; device < storages_->backend.count(); ++device) {
      mh_pager_count_operators(storages_->backend.heap(device), kOperatorsPerCount);
    }
  }

 private:
  static constexpr uint32_t kOperatorsPerCount = 256;

  static bool is_followed(c10::StorageImpl& storage) {
    return storages_->is_following() && !storages_->is_orphan() &&
           operators::is_watched(&storage, storages_->backend.type()) &&
           storage._mutable_data_ptr_no_checks().get_deleter() == storages_->backend.deleter();
  }

  [[gnu::noinline]] static void judge_access(const addresses::Access& access) {
    c10::StorageImpl& storage = access.storage;
    const bool is_operand = running_ && running_->has(storage);
    if (is_operand && access.is_operators) {
      return running_->note_stream(
          access.is_on_default_stream ? 0 : storages_->backend.current_stream(device_of(storage)));
    }
    if (storages_->is_pinned(storage)) return;
    const char* reason = is_operand ? running_->pin_reason() : nullptr;
    if (!reason)
      reason = access.site ? Callers::all().pin_reason() : addresses::PythonCallers::pin_reason();
    if (reason) storages_->pin(storage, reason);
  }

  static inline Storages* storages_ = nullptr;
  // On any GPU. Operators before that only build a model on the CPU, and say nothing of its size.
  static inline std::atomic<bool> has_allocated_ = false;
  static inline std::atomic<uint32_t> unreported_ = 0;
  // A pointer, since operators may run after the thread's own objects have been destroyed.
  static inline thread_local Operation* running_ = nullptr;
};

}  // namespace metalheap::paging
