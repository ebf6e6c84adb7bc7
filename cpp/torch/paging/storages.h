// The storages whose pointers may be swapped: each was seen being made, and has given its address
// only to torch's own operators. This is the client of every device's pager.
#pragma once

#include <pthread.h>

#include <deque>
#include <unordered_map>

#include "../addresses/extensions.h"
#include "../common/yielding_mutex.h"
#include "../operators/tensors.h"
#include "backend.h"

namespace metalheap::paging {

using operators::address_of;
using operators::HeldStorage;
using operators::WeakStorage;

inline c10::DeviceIndex device_of(const c10::StorageImpl& storage) {
  return std::max<c10::DeviceIndex>(storage.device().index(), 0);
}

class Storages {
 public:
  // The right to call the pagers and the methods below. Counting a storage's references can take
  // Python's lock, and dropping one can run any code, so those wait for the end of the turn.
  class Turn {
   public:
    explicit Turn(Storages& owner) : owner_(owner) {
      owner.mutex_.lock();
      const auto* unfollowed = addresses::Extensions::unfollowed();
      if (unfollowed) owner.pin_all(unfollowed->pin_reason.c_str());
    }

    ~Turn() {
      const std::vector<HeldStorage> held = std::exchange(owner_.held_, {});
      owner_.mutex_.unlock();
    }

   private:
    Storages& owner_;
  };

  // There is one, and it is never destroyed.
  Storages(Backend& backend, void (*listen)(bool)) : backend(backend), listen_(listen) {
    instance_ = this;
    pthread_atfork(nullptr, nullptr, [] { instance_->is_orphan_ = true; });
    for (c10::DeviceIndex device = 0; device < backend.count(); ++device) {
      pagers_.emplace_back(device);
    }
  }

  Backend& backend;

  // ---- These need no turn ----

  bool is_orphan() const { return is_orphan_.load(std::memory_order_relaxed); }
  bool is_observing() const { return observers_.load(std::memory_order_acquire) > 0; }
  bool is_observing(c10::DeviceIndex device) { return pagers_.at(device).is_observing; }
  // It changes whenever operators may have gone unheard.
  uint64_t epoch() const { return epoch_; }

  void enable(bool is_wanted) {
    if (is_orphan_) return;
    const Turn turn(*this);
    for (Pager& pager : pagers_) {
      const mh_pager_client client{&pager, &observe, &take_turn, &seize, &moved};
      mh_pager_connect(backend.heap(pager.device), is_wanted ? &client : nullptr);
    }
  }

  // Each takes the other's memory, or lack of it, wherever that is just now.
  void swap(c10::StorageImpl& first, c10::StorageImpl& second) {
    const Turn turn(*this);
    Entry* const entries[] = {find(first), find(second)};
    std::swap(first._mutable_data_ptr_no_checks(), second._mutable_data_ptr_no_checks());
    for (const auto& [entry, heir] : {std::pair(entries[0], &second), {entries[1], &first}}) {
      if (!entry) continue;
      entry->storage = WeakStorage::reclaim_copy(heir);
      entry->holds = 0;
    }
  }

  bool can_move(c10::StorageImpl& storage) {
    if (is_orphan_) return false;
    const Turn turn(*this);
    return !pin_reason(storage);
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
      if (!is_observing(device)) return;
      const size_t size = storage.nbytes();
      mh_use use{address_of(storage), size, pin_reason(storage) ? 0 : size, 0, 0, reason};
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

  // Null if it can move.
  const char* pin_reason(c10::StorageImpl& storage) {
    const Entry* entry = find(storage);
    return entry ? entry->pin_reason : "not seen being made";
  }

  // An operator has made it. Another thread may have been given its address meanwhile.
  void enrol(c10::StorageImpl& storage) {
    if (is_observing(device_of(storage)) && owns_block(storage) && !find(storage)) {
      add(storage).pin_reason = general_reason_;
    }
  }

  // The caller tells the pager.
  void note_pin(c10::StorageImpl& storage, const char* reason, mh_stream stream) {
    if (!owns_block(storage)) return;
    Entry* found = find(storage);
    Entry& entry = found ? *found : add(storage);
    if (!entry.pin_reason) entry.pin_reason = reason;
    entry.stream = stream;
  }

  // An operator may take its address until `release`. False if it cannot move anyway.
  bool hold(c10::StorageImpl& storage) {
    Entry* entry = find(storage);
    return entry && ++entry->holds;
  }

  // `address` is the one that it had when it was held.
  void release(c10::StorageImpl& storage, void* address) {
    const auto found = entries_.find(address);
    if (found == entries_.end() || found->second.storage._unsafe_get_target() != &storage) return;
    if (address_of(storage) != address) return void(entries_.erase(found));
    --found->second.holds;
  }

 private:
  struct Pager {
    explicit Pager(c10::DeviceIndex device) : device(device) {}
    c10::DeviceIndex device;
    std::atomic<bool> is_observing = false;
  };

  struct Entry {
    WeakStorage storage;
    c10::DeviceIndex device;
    const char* pin_reason = nullptr;
    // The latest on which its address was given out.
    std::optional<mh_stream> stream = {};
    int holds = 0;
  };

  // Not if it was made around an address, or shares one by copy-on-write.
  bool owns_block(c10::StorageImpl& storage) const {
    const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
    return data.get_deleter() == backend.deleter() && data.get_context() == data.get();
  }

  Entry* find(c10::StorageImpl& storage) {
    const auto found = entries_.find(address_of(storage));
    const bool is_same =
        found != entries_.end() && found->second.storage._unsafe_get_target() == &storage;
    return is_same ? &found->second : nullptr;
  }

  Entry& add(c10::StorageImpl& storage) {
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.storage.expired(); });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    Entry entry{WeakStorage::reclaim_copy(&storage), device_of(storage)};
    return entries_.insert_or_assign(address_of(storage), std::move(entry)).first->second;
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

  // Only switching off comes within a turn.
  static void observe(void* context, int32_t is_wanted) {
    Storages& self = *instance_;
    Pager& pager = *static_cast<Pager*>(context);
    if (self.is_orphan_) return;
    {
      const std::lock_guard lock(self.switch_mutex_);
      if (pager.is_observing.exchange(is_wanted) == bool(is_wanted)) return;
      ++self.epoch_;
      self.listen_((self.observers_ += is_wanted ? 1 : -1) > 0);
    }
    if (is_wanted) return;
    std::erase_if(self.entries_,
                  [&](const auto& each) { return each.second.device == pager.device; });
  }

  static void take_turn(void*, void (*call)(void*), void* argument) {
    if (instance_->is_orphan_) return;
    const Turn turn(*instance_);
    call(argument);
  }

  static int32_t seize(void*, void* address) {
    const auto found = instance_->entries_.find(address);
    if (found == instance_->entries_.end() || found->second.pin_reason) return MH_PINNED;
    if (found->second.holds > 0) return MH_BUSY;
    c10::StorageImpl* storage = instance_->revive(found->second.storage);
    if (!storage) return MH_BUSY;
    return address_of(*storage) == address && instance_->owns_block(*storage) ? MH_SEIZED
                                                                              : MH_PINNED;
  }

  static void moved(void*, void* from, void* to) {
    auto& entries = instance_->entries_;
    auto node = entries.extract(from);
    c10::StorageImpl& storage = *node.mapped().storage._unsafe_get_target();
    instance_->backend.note_move(from, to, node.mapped().device);
    // The core has dealt with the old block.
    storage._mutable_data_ptr_no_checks().release_context();
    storage.set_data_ptr_noswap({to, to, instance_->backend.deleter(), storage.device()});
    node.key() = to;
    entries.erase(to);
    entries.insert(std::move(node));
  }

  static inline Storages* instance_ = nullptr;

  void (*const listen_)(bool);
  std::deque<Pager> pagers_;
  std::mutex switch_mutex_;
  std::atomic<int> observers_ = 0;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> is_orphan_ = false;

  YieldingMutex mutex_;
  // By address. One may outlast its block: nothing is done when that is freed.
  std::unordered_map<void*, Entry> entries_;
  size_t next_sweep_ = 0;
  // Once it is set, nothing moves any more.
  const char* general_reason_ = nullptr;
  std::vector<HeldStorage> held_;
};

}  // namespace metalheap::paging
