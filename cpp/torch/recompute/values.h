// Which storage holds each value, and whose addresses have left torch. This is the client of every
// device's recomputer.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>

#include "../common/yielding_mutex.h"
#include "recipe.h"

namespace metalheap::recompute {

using operators::HeldStorage;
using operators::WeakStorage;

class Values {
 public:
  // The right to call the recomputers and most methods below. Letting go of a storage can run any
  // code, so that waits for the end of the turn.
  class Turn {
   public:
    explicit Turn(Values& owner) : owner_(owner) {
      owner.mutex_.lock();
      is_mine_ = true;
    }

    ~Turn() {
      const auto storages = std::move(owner_.spent_storages_);
      const auto recipes = std::move(owner_.spent_recipes_);
      is_mine_ = false;
      owner_.mutex_.unlock();
    }

   private:
    Values& owner_;
  };

  struct Value {
    // Null once it has ended, until a replay makes it again.
    c10::StorageImpl* storage = nullptr;
    HeldStorage held = {};
    bool is_dropped = false;
    // By running operators and replays.
    int uses = 0;
    // As of its drop, where replays are checked.
    std::shared_ptr<at::Tensor> checksum = {};
  };

  struct Device {
    Values& owner;
    mh_allocator* heap;
    mh_recomputer* core = nullptr;
    std::atomic<bool> is_recording = false;
    std::vector<Value> values = {};
    std::vector<std::shared_ptr<const Recipe>> recipes = {};
  };

  struct Ref {
    Device* device;
    mh_value number;

    Value& operator*() const { return device->values[number]; }
    Value* operator->() const { return &**this; }
  };

  // What was dropped, for its checksum to be taken.
  struct Dropped {
    c10::Storage memory;
    std::shared_ptr<at::Tensor> checksum;
  };

  // There is one, and it is never destroyed.
  Values(Backend backend, void (*listen)(bool)) : backend(std::move(backend)), listen_(listen) {
    for (mh_allocator* heap : this->backend.heaps) devices.emplace_back(*this, heap);
  }

  const Backend backend;
  std::deque<Device> devices;

  // ---- These need no turn ----

  bool is_recording() const { return recorders_.load(std::memory_order_acquire) > 0; }
  bool has_records() const { return has_records_.load(std::memory_order_relaxed); }
  bool may_have_value(const c10::StorageImpl& storage) const {
    return valued_[hash_of(storage)].load(std::memory_order_acquire) > 0;
  }
  bool is_paused() const { return pauses_ > 0; }
  // Whether replays must prove that they repeat.
  bool is_checked() const { return is_checked_; }

  // Meanwhile nothing is recorded or dropped.
  void pause() { ++pauses_; }
  void resume() { --pauses_; }

  Device& device_of(const c10::StorageImpl& storage) {
    return devices[operators::device_of(storage)];
  }

  // ---- Within a turn ----

  // Every value has ended.
  void connect(bool is_wanted, bool is_checked) {
    is_checked_ = is_checked;
    for (Device& device : devices) {
      mh_recomputer_connect(device.heap, nullptr);
      set_recording(device, false);
      // A checksum is taken by operators, which cannot run inside a request.
      const mh_recomputer_client client{
          &device,       &start,        is_checked ? nullptr : &take_turn, &hold, &release, &drop,
          &forget_value, &forget_recipe};
      if (is_wanted) device.core = mh_recomputer_connect(device.heap, &client);
    }
  }

  std::optional<Ref> find(c10::StorageImpl& storage) {
    const auto found = records_.find(&storage);
    return found == records_.end() ? std::nullopt : found->second.value;
  }

  std::vector<HeldStorage> storages_with_values() {
    std::vector<HeldStorage> storages;
    for (const auto& [storage, record] : records_) {
      if (record.value) storages.push_back(record.weak.lock());
    }
    return storages;
  }

  bool is_exposed(c10::StorageImpl& storage) const {
    const auto found = records_.find(&storage);
    return found != records_.end() && found->second.is_exposed;
  }

  void mark_exposed(c10::StorageImpl& storage) { record_of(storage).is_exposed = true; }

  // Nobody else can write it, or knows its address.
  bool is_private(c10::StorageImpl& storage) {
    const std::optional<Ref> value = find(storage);
    return !is_exposed(storage) && (backend.owns(storage) || (value && (*value)->is_dropped));
  }

  // The storage's present contents become a value, which is in use.
  Ref add(c10::StorageImpl& storage) {
    Device& device = device_of(storage);
    const Ref value{&device, mh_recomputer_add_value(device.core, storage.nbytes())};
    if (device.values.size() <= size_t(value.number)) device.values.resize(value.number + 1);
    *value = {.uses = 1};
    bind(value, storage);
    return value;
  }

  void add(std::shared_ptr<const Recipe> recipe, Device& device, mh_recipe number) {
    if (device.recipes.size() <= size_t(number)) device.recipes.resize(number + 1);
    device.recipes[number] = std::move(recipe);
  }

  void begin_use(Ref value) {
    ++value->uses;
    mh_recomputer_begin_use(value.device->core, value.number);
  }

  void end_use(Ref value) {
    --value->uses;
    mh_recomputer_end_use(value.device->core, value.number);
  }

  // Its storage has gone, or nothing that is missing depends on it and it is being written.
  void end(Ref value) {
    if (!value->storage) return;
    unbind(value);
    value->checksum = nullptr;
    mh_recomputer_end_value(value.device->core, value.number);
  }

  // The core ends it by itself.
  void unbind(Ref value) {
    records_.at(value->storage).value = std::nullopt;
    --valued_[hash_of(*value->storage)];
    value->storage = nullptr;
    value->is_dropped = false;
  }

  void forget(c10::StorageImpl& storage) {
    const auto found = records_.find(&storage);
    if (found == records_.end()) return;
    if (found->second.value) end(*found->second.value);
    records_.erase(found);
    has_records_ = !records_.empty();
  }

  // A replay has made it again.
  void put_back(Ref value, const c10::Storage& made) {
    c10::StorageImpl& result = *made.unsafeGetStorageImpl();
    if (hold(value.device, value.number)) {
      backend.swap(*value->storage, result);
      value->is_dropped = false;
    } else {
      bind(value, result);
      hold(value.device, value.number);
    }
  }

  // Returns what has been dropped since the last call, where replays are checked.
  std::vector<Dropped> finish_operators(Device& device, uint32_t count, bool may_drop) {
    if (device.is_recording &&
        mh_recomputer_finish_operators(device.core, count, may_drop && !is_paused())) {
      set_recording(device, false);
      for (size_t number = 0; number < device.values.size(); ++number) {
        end({&device, static_cast<mh_value>(number)});
      }
    }
    return std::exchange(unchecked_, {});
  }

 private:
  struct Record {
    // This also has torch say when the storage goes.
    WeakStorage weak;
    bool is_exposed = false;
    std::optional<Ref> value = {};
  };

  static constexpr int kHashBits = 13;

  static size_t hash_of(const c10::StorageImpl& storage) {
    return reinterpret_cast<uintptr_t>(&storage) * 0x9E3779B97F4A7C15 >> (64 - kHashBits);
  }

  Record& record_of(c10::StorageImpl& storage) {
    has_records_ = true;
    const auto found = records_.find(&storage);
    if (found != records_.end()) return found->second;
    return records_.emplace(&storage, Record{WeakStorage::reclaim_copy(&storage)}).first->second;
  }

  void bind(Ref value, c10::StorageImpl& storage) {
    value->storage = &storage;
    record_of(storage).value = value;
    ++valued_[hash_of(storage)];
  }

  void set_recording(Device& device, bool is_wanted) {
    const std::lock_guard lock(switch_mutex_);
    if (device.is_recording.exchange(is_wanted) == is_wanted) return;
    listen_((recorders_ += is_wanted ? 1 : -1) > 0);
  }

  static void start(void* context) {
    Device& device = *static_cast<Device*>(context);
    device.owner.set_recording(device, true);
  }

  static void take_turn(void* context, void (*call)(void*), void* argument) {
    Values& self = static_cast<Device*>(context)->owner;
    if (is_mine_) return;
    const Turn turn(self);
    if (!self.is_paused()) call(argument);
  }

  static int32_t hold(void* context, mh_value number) {
    Device& device = *static_cast<Device*>(context);
    Value& value = device.values[number];
    if (value.storage) value.held = device.owner.records_.at(value.storage).weak.lock();
    if (value.storage && !value.held) device.owner.unbind({&device, number});
    return value.storage != nullptr;
  }

  static void release(void* context, mh_value number) {
    Device& device = *static_cast<Device*>(context);
    device.owner.spent_storages_.push_back(std::move(device.values[number].held));
  }

  static void drop(void* context, mh_value number) {
    Device& device = *static_cast<Device*>(context);
    Values& self = device.owner;
    Value& value = device.values[number];
    HeldStorage memory = c10::make_intrusive<c10::StorageImpl>(
        c10::StorageImpl::use_byte_size_t(), value.storage->nbytes(),
        c10::DataPtr(nullptr, value.storage->device()), value.storage->allocator(), false);
    self.backend.swap(*value.storage, *memory);
    value.is_dropped = true;
    if (self.is_checked_ && !value.checksum) {
      value.checksum = std::make_shared<at::Tensor>();
      self.unchecked_.push_back({c10::Storage(std::move(memory)), value.checksum});
    } else {
      self.spent_storages_.push_back(std::move(memory));
    }
  }

  static void forget_value(void* context, mh_value number) {
    Device& device = *static_cast<Device*>(context);
    if (device.values[number].storage) device.owner.unbind({&device, number});
    device.values[number].checksum = nullptr;
  }

  static void forget_recipe(void* context, mh_recipe number) {
    Device& device = *static_cast<Device*>(context);
    device.owner.spent_recipes_.push_back(std::move(device.recipes[number]));
  }

  static inline thread_local bool is_mine_ = false;

  void (*const listen_)(bool);
  std::mutex switch_mutex_;
  std::atomic<int> recorders_ = 0, pauses_ = 0;
  std::atomic<bool> has_records_ = false, is_checked_ = false;

  YieldingMutex mutex_;
  ska::flat_hash_map<const c10::StorageImpl*, Record> records_;
  // How many storages of each hash have values.
  std::array<std::atomic<uint32_t>, 1 << kHashBits> valued_{};
  c10::SmallVector<HeldStorage, 4> spent_storages_;
  c10::SmallVector<std::shared_ptr<const Recipe>, 4> spent_recipes_;
  std::vector<Dropped> unchecked_;
};

}  // namespace metalheap::recompute
