// The storages whose pointers may be swapped: each was seen being made, and has given its address
// only to torch's own operators. This is the client of every device's pager.
#pragma once

#include <c10/util/flat_hash_map.h>
#include <pthread.h>

#include <deque>

#include "../addresses/extensions.h"
#include "../common/yielding_mutex.h"
#include "../operators/tensors.h"
#include "backend.h"
#include "unmet_blocks.h"

namespace metalheap::paging {

using operators::address_of;
using operators::device_of;
using operators::HeldStorage;
using operators::WeakStorage;

class Storages {
 public:
  // The right to call the pagers and the methods below. Counting a storage's references can take
  // Python's lock, and dropping one can run any code, so those wait for the end of the turn.
  class Turn {
   public:
    explicit Turn(Storages& owner) : owner_(owner) { owner.mutex_.lock(); }

    ~Turn() {
      const auto held = std::move(owner_.held_);
      owner_.mutex_.unlock();
    }

   private:
    Storages& owner_;
  };

  struct Entry {
    WeakStorage storage;
    c10::DeviceIndex device;
    uint64_t birth;
    const char* pin_reason = nullptr;
    // The latest on which its address was given out.
    std::optional<mh_stream> stream = {};
    int holds = 0;
    // Only the pager knows then whether it can move, and so hears of each use.
    bool has_left_default_stream = false;
  };

  using Switch = void (*)(bool);

  // There is one, and it is never destroyed.
  Storages(Backend& backend, Switch listen, Switch listen_idly)
      : backend(backend), listen_(listen), listen_idly_(listen_idly) {
    instance_ = this;
    pthread_atfork(nullptr, nullptr, [] { instance_->is_orphan_ = true; });
    for (c10::DeviceIndex device = 0; device < backend.count(); ++device) {
      pagers_.emplace_back(device);
    }
  }

  Backend& backend;

  // ---- These need no turn ----

  bool is_orphan() const { return is_orphan_.load(std::memory_order_relaxed); }
  bool is_following() const { return level_ > MH_OBSERVE_NOTHING; }
  bool is_following(c10::DeviceIndex device) { return pagers_[device].level > MH_OBSERVE_NOTHING; }
  bool is_planning(c10::DeviceIndex device) {
    return pagers_[device].level == MH_OBSERVE_OPERATORS;
  }
  // It changes whenever operators may have gone unheard.
  uint64_t epoch() const { return epoch_; }

  // False unless only addresses are followed. Otherwise nothing moves until it ends.
  bool begin_idle_operator() {
    ++idle_operators_;
    if (level_ == MH_OBSERVE_ADDRESSES && !is_orphan()) return true;
    --idle_operators_;
    return false;
  }

  void end_idle_operator() { --idle_operators_; }

  // By an idle operator, on the default stream.
  void note_unmet(void* address, c10::DeviceIndex device) {
    unmet_.add(address, [&] { return is_following(device); });
  }

  void note_free(void* address) { unmet_.remove(address); }

  // Addresses can no longer be followed by names alone.
  void give_up() {
    const Turn turn(*this);
    entries_.clear();
    const std::lock_guard lock(switch_mutex_);
    for (Pager& pager : pagers_) {
      if (pager.level == MH_OBSERVE_ADDRESSES) pager.level = MH_OBSERVE_NOTHING;
    }
    switch_listeners();
    unmet_.clear();
  }

  void enable(bool is_wanted) {
    if (is_orphan_) return;
    const Turn turn(*this);
    for (Pager& pager : pagers_) {
      const mh_pager_client client{&pager, &observe, &take_turn, &seize, &moved, &list};
      mh_pager_connect(backend.heap(pager.device), is_wanted ? &client : nullptr);
    }
  }

  bool can_move(c10::StorageImpl& storage) {
    if (is_orphan_) return false;
    const Turn turn(*this);
    look_for_libraries();
    return !pin_reason(meet(storage));
  }

  // Whether `pin` would do nothing.
  bool is_pinned(c10::StorageImpl& storage) {
    const Turn turn(*this);
    const Entry* entry = find(storage);
    if (!entry) return !owns_block(storage);
    return entry->pin_reason && entry->stream == backend.current_stream(entry->device);
  }

  // The address is about to be given out. The block is fetched first, as it will then stay.
  void pin(c10::StorageImpl& storage, const char* reason) {
    const c10::DeviceIndex device = device_of(storage);
    const auto fetch_and_pin = [&] {
      const Turn turn(*this);
      if (!is_following(device)) return;
      look_for_libraries();
      const size_t size = storage.nbytes();
      mh_use use{address_of(storage), size, pin_reason(meet(storage)) ? 0 : size, 0, 0, reason};
      const mh_stream stream = backend.current_stream(device);
      mh_pager_begin(backend.heap(device), stream, &use, 1);
      note_pin(storage, reason, stream);
    };
    // Only then can the pager have to wait.
    backend.is_capturing(device) ? without_python_lock(fetch_and_pin) : fetch_and_pin();
  }

  // ---- Within a turn ----

  // Null if it has gone. Otherwise it lasts for the turn.
  c10::StorageImpl* revive(const WeakStorage& storage) {
    return held_.emplace_back(storage.lock()).get();
  }

  // Each takes the other's memory, or lack of it, wherever that is just now.
  void swap(c10::StorageImpl& first, c10::StorageImpl& second) {
    Entry* const entries[] = {find(first), find(second)};
    std::swap(first._mutable_data_ptr_no_checks(), second._mutable_data_ptr_no_checks());
    for (const auto& [entry, heir] : {std::pair(entries[0], &second), {entries[1], &first}}) {
      if (!entry) continue;
      entry->storage = WeakStorage::reclaim_copy(heir);
      entry->holds = 0;
    }
  }

  // Before anything moves. One that cannot be followed pins all.
  void look_for_libraries() {
    if (const auto* found = addresses::Extensions::unfollowed()) pin_all(found->pin_reason.c_str());
  }

  // It lasts until another is added or moved.
  Entry* find(c10::StorageImpl& storage) { return find(storage, address_of(storage)); }

  // Null if it can move.
  static const char* pin_reason(const Entry* entry) {
    return entry ? entry->pin_reason : "not seen being made";
  }

  // An operator has made it. Another thread may have been given its address meanwhile.
  Entry* enrol(c10::StorageImpl& storage) {
    Entry* entry = find(storage);
    if (entry || !is_following(device_of(storage)) || !owns_block(storage)) return entry;
    entry = &add(storage);
    entry->pin_reason = general_reason_;
    return entry;
  }

  // For an operator's argument.
  Entry* meet(c10::StorageImpl& storage) {
    Entry* entry = find(storage);
    return entry || !unmet_.remove(address_of(storage)) ? entry : enrol(storage);
  }

  // The caller tells the pager.
  void note_pin(c10::StorageImpl& storage, const char* reason, mh_stream stream) {
    if (!owns_block(storage)) return;
    Entry* found = find(storage);
    Entry& entry = found ? *found : add(storage);
    if (!entry.pin_reason) entry.pin_reason = reason;
    entry.stream = stream;
  }

  // Ends one of its holds. `address` is the one that it had when that began.
  Entry* release(c10::StorageImpl& storage, void* address) {
    Entry* entry = find(storage, address);
    if (!entry) return nullptr;
    entry->holds = std::max(0, entry->holds - 1);
    if (address_of(storage) == address) return entry;
    entries_.erase(address);
    return nullptr;
  }

 private:
  struct Pager {
    explicit Pager(c10::DeviceIndex device) : device(device) {}
    c10::DeviceIndex device;
    std::atomic<int> level = MH_OBSERVE_NOTHING;
  };

  bool owns_block(c10::StorageImpl& storage) const {
    return operators::owns_block(storage, backend.deleter());
  }

  Entry* find(const c10::StorageImpl& storage, void* address) {
    const auto found = entries_.find(address);
    const bool is_same =
        found != entries_.end() && found->second.storage._unsafe_get_target() == &storage;
    return is_same ? &found->second : nullptr;
  }

  Entry& add(c10::StorageImpl& storage) {
    if (entries_.size() >= next_sweep_) {
      forget_if([](const Entry& entry) { return entry.storage.expired(); });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    unmet_.remove(address_of(storage));
    Entry entry{WeakStorage::reclaim_copy(&storage), device_of(storage), ++births_};
    return entries_.insert_or_assign(address_of(storage), std::move(entry)).first->second;
  }

  template <typename Test>
  void forget_if(const Test& test) {
    for (auto each = entries_.begin(); each != entries_.end();) {
      test(each->second) ? void(each = entries_.erase(each)) : void(++each);
    }
  }

  // In place, as someone may have their addresses already.
  void pin_all(const char* reason) {
    if (general_reason_) return;
    general_reason_ = reason;
    for (auto& [address, entry] : entries_) {
      c10::StorageImpl* storage = entry.pin_reason ? nullptr : revive(entry.storage);
      entry.pin_reason = entry.pin_reason ? entry.pin_reason : reason;
      if (!storage || address_of(*storage) != address) continue;
      mh_use use{address, storage->nbytes(), 0, 0, 0, reason};
      mh_pager_begin(backend.heap(entry.device), backend.current_stream(entry.device), &use, 1);
    }
  }

  // Any operator is heard by one listener or the other, as each starts before the other stops.
  void switch_listeners() {
    int level = MH_OBSERVE_NOTHING;
    for (const Pager& pager : pagers_) level = std::max(level, pager.level.load());
    const bool is_full = level >= MH_OBSERVE_TENSORS, is_idle = level == MH_OBSERVE_ADDRESSES;
    if (is_full != (level_ >= MH_OBSERVE_TENSORS)) ++epoch_;
    if (is_full) listen_(true);
    if (is_idle) listen_idly_(true);
    level_ = level;
    listen_(is_full);
    listen_idly_(is_idle);
  }

  // Only a fall comes within a turn.
  static void observe(void* context, int32_t level) {
    Storages& self = *instance_;
    Pager& pager = *static_cast<Pager*>(context);
    if (self.is_orphan_) return;
    {
      const std::lock_guard lock(self.switch_mutex_);
      // Blocks that were made while nothing was followed must not be taken for new.
      if (pager.level.exchange(level) == MH_OBSERVE_NOTHING) ++self.epoch_;
      self.switch_listeners();
    }
    if (level >= MH_OBSERVE_TENSORS) return;
    if (level == MH_OBSERVE_NOTHING) self.unmet_.clear();
    self.forget_if([&](const Entry& entry) {
      return entry.device == pager.device &&
             (level == MH_OBSERVE_NOTHING || entry.has_left_default_stream);
    });
  }

  static void take_turn(void*, void (*call)(void*), void* argument) {
    if (instance_->is_orphan_) return;
    const Turn turn(*instance_);
    instance_->look_for_libraries();
    call(argument);
  }

  static void list(void* context, mh_visit_movable visit, void* argument) {
    const c10::DeviceIndex device = static_cast<Pager*>(context)->device;
    for (auto& [address, entry] : instance_->entries_) {
      if (entry.device != device || entry.pin_reason || entry.has_left_default_stream) continue;
      if (entry.storage.expired() || address_of(*entry.storage._unsafe_get_target()) != address)
        continue;
      visit(argument, address, entry.birth, entry.holds == 0);
    }
  }

  static int32_t seize(void*, void* address) {
    const auto found = instance_->entries_.find(address);
    if (found == instance_->entries_.end() || found->second.pin_reason) return MH_PINNED;
    if (found->second.holds > 0 || instance_->idle_operators_ > 0) return MH_BUSY;
    c10::StorageImpl* storage = instance_->revive(found->second.storage);
    if (!storage) return MH_BUSY;
    return address_of(*storage) == address && instance_->owns_block(*storage) ? MH_SEIZED
                                                                              : MH_PINNED;
  }

  static void moved(void*, void* from, void* to) {
    auto& entries = instance_->entries_;
    Entry entry = std::move(entries.at(from));
    entries.erase(from);
    c10::StorageImpl& storage = *entry.storage._unsafe_get_target();
    instance_->backend.note_move(from, to, entry.device);
    // The core has dealt with the old block.
    storage._mutable_data_ptr_no_checks().release_context();
    storage.set_data_ptr_noswap({to, to, instance_->backend.deleter(), storage.device()});
    entries.insert_or_assign(to, std::move(entry));
  }

  static inline Storages* instance_ = nullptr;

  const Switch listen_, listen_idly_;
  std::deque<Pager> pagers_;
  std::mutex switch_mutex_;
  // The highest of the pagers'.
  std::atomic<int> level_ = MH_OBSERVE_NOTHING;
  std::atomic<int> idle_operators_ = 0;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> is_orphan_ = false;

  YieldingMutex mutex_;
  // By address. One may outlast its block: nothing is done when that is freed.
  ska::flat_hash_map<void*, Entry> entries_;
  uint64_t births_ = 0;
  UnmetBlocks unmet_;
  size_t next_sweep_ = 0;
  // Once it is set, nothing moves any more.
  const char* general_reason_ = nullptr;
  c10::SmallVector<HeldStorage, 4> held_;
};

}  // namespace metalheap::paging
