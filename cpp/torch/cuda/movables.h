// The storages whose pointers may be swapped: each was seen being made, and has given its address
// only to torch's own operators. This is the client of every GPU's pager.
#pragma once

#include <pthread.h>

#include <deque>
#include <span>
#include <unordered_map>

#include "gpus.h"
#include "metalheap_pager.h"
#include "../operators/operands.h"
#include "../patches/tripwire.h"
#include "../common/yielding_mutex.h"

namespace metalheap::cuda {

inline void free_block(void* address);

using foresight::HeldStorage;
using foresight::WeakStorage;

class Movables {
 public:
  // The right to call the pagers and the methods below. Counting a storage's references can take
  // Python's lock, and dropping one can run any code, so those wait for the end of the turn.
  class Turn {
   public:
    explicit Turn(Movables& owner) : owner_(owner) { owner.mutex_.lock(); }

    ~Turn() {
      const std::vector<HeldStorage> held = std::exchange(owner_.held_, {});
      owner_.mutex_.unlock();
    }

   private:
    Movables& owner_;
  };

  // There is one, and it is never destroyed.
  Movables(Gpus& gpus, void (*listen)(bool)) : gpus_(gpus), listen_(listen) {
    instance_ = this;
    pthread_atfork(nullptr, nullptr, [] { instance_->is_orphan_ = true; });
    for (c10::DeviceIndex device = 0; device < gpus.count(); ++device) {
      Pager& pager = pagers_.emplace_back(device);
      const mh_pager_client client{&pager, &watch, &take_turn, &seize, &moved};
      pager.handle = mh_pager_create(gpus.heap(device), &client);
    }
  }

  // These need no turn.
  bool is_orphan() const { return is_orphan_; }
  mh_pager* pager(c10::DeviceIndex device) { return pagers_.at(device).handle; }
  bool is_watching(c10::DeviceIndex device) { return pagers_.at(device).is_watching; }
  c10::DeviceIndex count() const { return gpus_.count(); }
  // It changes whenever operators may have gone unheard.
  uint64_t epoch() const { return epoch_; }

  void enable(bool is_wanted) {
    if (is_orphan_) return;
    const Turn turn(*this);
    for (Pager& pager : pagers_) mh_pager_enable(pager.handle, is_wanted);
  }

  bool contains(c10::StorageImpl& storage) {
    if (is_orphan_) return false;
    const Turn turn(*this);
    return stream_of(storage).has_value();
  }

  // The address is about to be given out. The block comes to the GPU first, as it will then stay.
  void pin(c10::StorageImpl& storage, bool fetches) {
    if (is_orphan_ || watchers_ == 0 || storage.device_type() != c10::kCUDA) return;
    const Turn turn(*this);
    const Entry* entry = find(storage);
    if (!entry) return;
    mh_use use{foresight::address_of(storage), storage.nbytes(), storage.nbytes(), 0, 0};
    if (fetches) mh_pager_begin(pager(entry->device), &use, 1);
    fix(storage);
  }

  // ---- Within a turn ----

  // Null if it has gone. Otherwise it lasts for the turn.
  c10::StorageImpl* revive(const WeakStorage& storage) {
    return held_.emplace_back(storage.lock()).get();
  }

  // False if it is not one of ours to move.
  bool enrol(c10::StorageImpl& storage, const WeakStorage& weak) {
    const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
    if (data.get_deleter() != &free_block || data.get_context() != data.get()) return false;
    const auto block = gpus_.find(data.get());
    if (!block || block->pool != 0 || !is_watching(block->device)) return false;
    if (entries_.size() >= next_sweep_) sweep();
    if (const auto stale = entries_.find(data.get()); stale != entries_.end()) erase(stale);
    Entry& entry =
        entries_.try_emplace(data.get(), weak, block->stream, block->device).first->second;
    entry.wire.set(storage, &on_trip);
    return true;
  }

  // The stream that alone may use it, if it can still move.
  std::optional<mh_stream> stream_of(c10::StorageImpl& storage) {
    const Entry* entry = find(storage);
    if (entry && (entry->holds > 0 || entry->wire.is_intact(storage))) return entry->stream;
    return std::nullopt;
  }

  // An operator may take its address until `release`. False if it cannot move anyway.
  bool hold(c10::StorageImpl& storage) {
    Entry* entry = find(storage);
    if (!entry) return false;
    if (entry->holds++ > 0 || entry->wire.lift(storage)) return true;
    fix(storage);
    return false;
  }

  // `address` is the one that it had when it was held.
  void release(c10::StorageImpl& storage, void* address) {
    const auto found = entries_.find(address);
    if (found == entries_.end() || found->second.storage._unsafe_get_target() != &storage) return;
    Entry& entry = found->second;
    if (foresight::address_of(storage) != address) return erase(found);
    if (entry.holds > 0 && --entry.holds == 0) entry.wire.set(storage, &on_trip);
  }

  // It stays where it is from now on.
  void fix(c10::StorageImpl& storage) {
    const Entry* entry = find(storage);
    if (!entry) return;
    mh_use use{foresight::address_of(storage), storage.nbytes(), 0, MH_USE_FIXED, 0};
    mh_pager_begin(pager(entry->device), &use, 1);
    erase(entries_.find(use.address));
  }

 private:
  struct Pager {
    explicit Pager(c10::DeviceIndex device) : device(device) {}
    c10::DeviceIndex device;
    mh_pager* handle = nullptr;
    std::atomic<bool> is_watching = false;
  };

  // It may outlast its block: nothing is done when one is freed.
  struct Entry {
    Entry(WeakStorage storage, mh_stream stream, c10::DeviceIndex device)
        : storage(std::move(storage)), stream(stream), device(device) {}
    WeakStorage storage;
    mh_stream stream;
    c10::DeviceIndex device;
    int holds = 0;
    foresight::Tripwire<> wire;
  };

  using Entries = std::unordered_map<void*, Entry>;

  Entry* find(c10::StorageImpl& storage) {
    const auto found = entries_.find(foresight::address_of(storage));
    const bool is_same =
        found != entries_.end() && found->second.storage._unsafe_get_target() == &storage;
    return is_same ? &found->second : nullptr;
  }

  void erase(Entries::iterator entry) {
    if (c10::StorageImpl* storage = revive(entry->second.storage))
      entry->second.wire.lift(*storage);
    entries_.erase(entry);
  }

  void sweep() {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.storage.expired(); });
    next_sweep_ = 2 * entries_.size() + 64;
  }

  static void on_trip(c10::StorageImpl* storage) { instance_->pin(*storage, false); }

  // Only switching off comes within a turn.
  static void watch(void* context, int32_t is_wanted) {
    Movables& self = *instance_;
    Pager& pager = *static_cast<Pager*>(context);
    if (self.is_orphan_) return;
    {
      const std::lock_guard lock(self.switch_mutex_);
      if (pager.is_watching.exchange(is_wanted) == bool(is_wanted)) return;
      ++self.epoch_;
      self.listen_((self.watchers_ += is_wanted ? 1 : -1) > 0);
    }
    if (is_wanted) return;
    for (auto next = self.entries_.begin(); next != self.entries_.end();) {
      const auto entry = next++;
      if (entry->second.device == pager.device) self.erase(entry);
    }
  }

  static void take_turn(void*, void (*call)(void*), void* argument) {
    // A thread whose operators go unheard may have any address in hand.
    if (instance_->is_orphan_ || !at::isRecordFunctionEnabled()) return;
    const Turn turn(*instance_);
    call(argument);
  }

  static int32_t seize(void*, void* address) {
    const auto found = instance_->entries_.find(address);
    if (found == instance_->entries_.end()) return MH_FIXED;
    const Entry& entry = found->second;
    if (entry.holds > 0) return MH_BUSY;
    c10::StorageImpl* storage = instance_->revive(entry.storage);
    if (!storage) return MH_BUSY;
    const bool is_same = foresight::address_of(*storage) == address;
    return is_same && entry.wire.is_intact(*storage) ? MH_SEIZED : MH_FIXED;
  }

  static void moved(void*, void* from, void* to) {
    Entries& entries = instance_->entries_;
    if (const auto stale = entries.find(to); stale != entries.end()) instance_->erase(stale);
    auto node = entries.extract(from);
    Entry& entry = node.mapped();
    c10::StorageImpl& storage = *entry.storage._unsafe_get_target();
    instance_->gpus_.note_move(from, to, entry.device);
    entry.wire.lift(storage);
    // The core has dealt with the old block.
    storage._mutable_data_ptr_no_checks().release_context();
    storage.set_data_ptr_noswap({to, to, &free_block, {c10::kCUDA, entry.device}});
    entry.wire.set(storage, &on_trip);
    node.key() = to;
    entries.insert(std::move(node));
  }

  static inline Movables* instance_ = nullptr;

  Gpus& gpus_;
  void (*const listen_)(bool);
  std::deque<Pager> pagers_;
  std::mutex switch_mutex_;
  std::atomic<int> watchers_ = 0;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> is_orphan_ = false;

  YieldingMutex mutex_;
  Entries entries_;
  size_t next_sweep_ = 0;
  std::vector<HeldStorage> held_;
};

}  // namespace metalheap::cuda
