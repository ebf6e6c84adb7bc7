// Hears of every operator and of every address that is taken, and so decides which tensors may
// move.
//
// An address may be taken only within an operator that has the storage: by torch's own code, or by
// the borrower whose operator it is. Taken in any other way, it pins the storage.
#pragma once

#include "../addresses/callers.h"
#include "operation.h"

namespace metalheap::paging {

using addresses::Callers;

class Listener {
 public:
  static constexpr bool kNeedsTensors = true;

  // Once, after mh_create. The adapter then passes on what patches::TensorAccess hears.
  static void start(Backend& backend) {
    Callers::all();
    storages_ = new Storages(backend, &observer::Observer<Listener>::listen);
  }

  static Storages& storages() { return *storages_; }

  static void note_allocation(void* address, size_t size, mh_stream stream) {
    if (size > operators::kLargestUnwatched && running_) running_->note_allocation(address, stream);
  }

  static void note_free(void* address) {
    if (running_) running_->note_free(address);
  }

  static void note_access(c10::StorageImpl& storage, const void* site) {
    if (is_followed(storage)) judge_access(storage, site);
  }

  // After Python has imported a library.
  static void note_import() {
    // A turn begins with a look for libraries that cannot be followed.
    if (!storages_->is_orphan()) Storages::Turn{*storages_};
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
    operation->finish();
  }

 private:
  static bool is_followed(c10::StorageImpl& storage) {
    return storages_->is_observing() && !storages_->is_orphan() &&
           operators::is_watched(&storage, storages_->backend.type());
  }

  [[gnu::noinline]] static void judge_access(c10::StorageImpl& storage, const void* site) {
    const bool is_operand = running_ && running_->has(storage);
    const char* reason = is_operand ? running_->pin_reason() : nullptr;
    if (is_operand && !reason && site && running_->permits(storage, site)) {
      return running_->note_stream(storages_->backend.current_stream(device_of(storage)));
    }
    if (storages_->is_pinned(storage)) return;
    if (!reason) reason = site ? Callers::all().pin_reason() : addresses::PythonCallers::pin_reason();
    if (reason) storages_->pin(storage, reason);
  }

  static inline Storages* storages_ = nullptr;
  // A pointer, since operators may run after the thread's own objects have been destroyed.
  static inline thread_local Operation* running_ = nullptr;
};

}  // namespace metalheap::paging
