// Keeps a job's tensors movable while it fits, in case it grows. It hears only operators' names,
// which costs far less than their tensors do.
#pragma once

#include "../addresses/access.h"
#include "storages.h"

namespace metalheap::paging {

class IdleListener {
 public:
  static constexpr bool kNeedsTensors = false;

  static void start(Storages& storages) { storages_ = &storages; }

  // Whether it comes from an operator during which nothing will move.
  static bool permits(const addresses::Access& access) {
    return is_trusted() && access.is_on_default_stream && calls_->back().makes(access);
  }

  static void note_allocation(void* address, c10::DeviceIndex device, mh_stream stream) {
    if (is_trusted() && stream == 0) storages_->note_unmet(address, device);
  }

  static void begin(const observer::Operator& call) {
    if (!storages_->begin_idle_operator()) return;
    calls_ = new Calls;
    begin_inner(call);
    // It may read its results' addresses unheard.
    if (addresses::Extensions::running()) calls_->is_trusted = false;
  }

  static void begin_inner(const observer::Operator& call) {
    if (!calls_) return;
    const operators::Traits& traits = operators::traits_of(call);
    if (calls_->emplace_back(call, traits).is_loan() || !traits.pin_reason()) return;
    // It could keep any address, and its arguments are not known.
    calls_->is_trusted = false;
    storages_->give_up();
  }

  static void end_inner(const observer::Operator& call) {
    if (calls_ && calls_->back().is(call)) calls_->pop_back();
  }

  static void end(const observer::Operator&) {
    if (!calls_) return;
    delete std::exchange(calls_, nullptr);
    storages_->end_idle_operator();
  }

 private:
  struct Calls : c10::SmallVector<addresses::Call, 8> {
    bool is_trusted = true;
  };

  static bool is_trusted() { return calls_ && calls_->is_trusted; }

  static inline Storages* storages_ = nullptr;
  // A pointer, since operators may run after the thread's own objects have been destroyed.
  static inline thread_local Calls* calls_ = nullptr;
};

}  // namespace metalheap::paging
