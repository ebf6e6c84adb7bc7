// An outermost operator, with all that it calls, as each device's pager should hear of it.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "../addresses/access.h"
#include "storages.h"

namespace metalheap::paging {

class Operation {
 public:
  Operation(Storages& storages, const operators::Traits& traits)
      : storages_(storages),
        backend_(storages.backend),
        name_(traits.name),
        epoch_(storages.epoch()) {}

  void note_allocation(void* address, mh_stream stream) {
    fresh_.push_back(address);
    note_stream(stream);
  }

  void note_free(void* address) {
    fresh_.erase(std::remove(fresh_.begin(), fresh_.end(), address), fresh_.end());
  }

  // A hook or a kernel may switch streams halfway.
  void note_stream(mh_stream stream) {
    if (stream_.value_or(stream) != stream) distrust("used on a second stream");
    stream_ = stream;
  }

  // All of its storages stay, those that it has yet to meet too.
  void distrust(const char* reason) {
    if (pin_reason_) return;
    pin_reason_ = reason;
    for (const Operand& operand : operands_) {
      if (const HeldStorage storage = operand.storage.lock()) storages_.pin(*storage, reason);
    }
  }

  // Null while it is trusted.
  const char* pin_reason() const { return pin_reason_; }

  // Whether it is an argument, or was made meanwhile. No other thread can move such a storage.
  bool has(c10::StorageImpl& storage) const { return index_of(storage) || is_fresh(storage); }

  const addresses::Call& innermost() const { return calls_.back(); }

  // Before this operator or one inside it runs.
  void enter(const observer::Operator& call, const operators::Traits& traits) {
    if (calls_.emplace_back(call, traits).is_loan()) {
      origin_.note_loan();
    } else if (const char* reason = traits.pin_reason()) {
      distrust(reason);
    }
    if (innermost().is_view() && !pin_reason_) return;
    const auto inputs = call.inputs();
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      if (inputs[argument].isStorage())
        take(inputs[argument].toStorage(), MH_USE_MAY_BE_WRITTEN, [] { return 0; });
      operators::for_each_tensor(inputs[argument], [&](const at::TensorBase& tensor) {
        const bool is_plain = operators::is_plain(tensor);
        if (!is_plain) note_unusual(tensor);
        if (calls_.size() == 1 && traits.declares_write(argument)) {
          resizable_.push_back(
              tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
        }
        const c10::Storage* storage = watched(tensor);
        if (!storage) return;
        take(*storage, write_flags(traits, argument), [&]() -> uint64_t {
          return is_plain ? reach(tensor, traits, argument, inputs) : storage->nbytes();
        });
      });
    }
    if (!joining_.empty()) join();
  }

  // After it. The inner ones make the tensors that autograd saves.
  void leave(const observer::Operator& call) {
    calls_.pop_back();
    if (fresh_.empty()) return;
    for (const c10::IValue& output : call.outputs()) {
      operators::for_each_tensor(output, [&](const at::TensorBase& tensor) {
        const c10::Storage* storage = watched(tensor);
        if (storage && is_fresh(*storage->unsafeGetStorageImpl()))
          add(*storage->unsafeGetStorageImpl());
      });
    }
  }

  // Within a turn, for a storage that may have been given memory that was made meanwhile. Other
  // threads have the storage, so it must be enrolled before they can see that memory.
  void adopt(c10::StorageImpl& storage) {
    if (pin_reason_ || epoch_ != storages_.epoch() || !is_fresh(storage)) return;
    Storages::Entry* entry = storages_.enrol(storage);
    if (!entry) return;
    ++entry->holds;
    Operand& operand = operands_[add(storage)];
    operand.use.address = address_of(storage);
    operand.is_held = true;
  }

  // False if no pager heard of it.
  bool finish() {
    if (operands_.empty()) return false;
    const Storages::Turn turn(storages_);
    for (Operand& operand : operands_) settle(operand);
    return report(
        [&](c10::DeviceIndex device, Uses& uses) {
          for (const Operand& operand : operands_) {
            if (operand.device == device && operand.is_reported) uses.push_back(operand.use);
          }
        },
        [&](mh_allocator* heap, mh_stream stream, Uses& uses) {
          mh_pager_end(heap, stream, name_, uses.data(), uses.size());
        });
  }

 private:
  struct Operand {
    enum class State { kMade, kJoining, kJoined };

    WeakStorage storage;
    c10::DeviceIndex device;
    mh_use use = {};
    State state = State::kMade;
    bool is_held = false, is_reported = false;

    // Its memory lasts, even if it has gone.
    c10::StorageImpl& inner() const { return *storage._unsafe_get_target(); }
  };

  using Uses = c10::SmallVector<mh_use, 4>;

  // Up to this many operands, looking at each is quicker than hashing.
  static constexpr size_t kFew = 8;

  template <typename Collect, typename Tell>
  bool report(const Collect& collect, const Tell& tell) {
    bool has_told = false;
    for (c10::DeviceIndex device = 0; device < backend_.count(); ++device) {
      Uses uses;
      collect(device, uses);
      if (uses.empty()) continue;
      if (!std::exchange(has_told, true)) storages_.look_for_libraries();
      tell(backend_.heap(device), backend_.current_stream(device), uses);
    }
    return has_told;
  }

  // Until it has to plan, a pager hears only of what could keep a block from moving.
  void consider(Operand& operand, Storages::Entry* entry) {
    const bool is_elsewhere = stream_.value_or(0) != 0;
    if (entry && is_elsewhere) entry->has_left_default_stream = true;
    operand.is_reported = storages_.is_planning(operand.device) || pin_reason_ || is_elsewhere ||
                          (entry && entry->has_left_default_stream);
    operand.use.pin_reason = pin_reason_ ? pin_reason_ : Storages::pin_reason(entry);
  }

  const c10::Storage* watched(const at::TensorBase& tensor) {
    const c10::Storage* storage = operators::watched_storage(tensor, backend_.type());
    if (storage && !operators::has_usual_class(tensor)) note_unusual(tensor);
    return storage;
  }

  // A subclass in Python reaches its tensors only by operators and accessors, which are all heard.
  void note_unusual(const at::TensorBase& tensor) {
    if (!tensor.unsafeGetTensorImpl()->is_python_dispatch() ||
        !operators::has_usual_class(tensor)) {
      distrust("used with a sparse, nested or wrapped tensor");
    }
  }

  bool is_fresh(c10::StorageImpl& storage) const {
    return std::ranges::count(fresh_, address_of(storage)) > 0;
  }

  std::optional<size_t> index_of(const c10::StorageImpl& storage) const {
    if (indices_) {
      const auto found = indices_->find(&storage);
      return found == indices_->end() ? std::nullopt : std::optional(found->second);
    }
    for (size_t index = 0; index < operands_.size(); ++index) {
      if (&operands_[index].inner() == &storage) return index;
    }
    return std::nullopt;
  }

  size_t add(c10::StorageImpl& inner) {
    if (const auto index = index_of(inner)) return *index;
    operands_.push_back({WeakStorage::reclaim_copy(&inner), device_of(inner)});
    if (operands_.size() > kFew && !indices_) indices_.emplace();
    for (size_t index = indices_ ? indices_->size() : operands_.size(); index < operands_.size();
         ++index) {
      indices_->emplace(&operands_[index].inner(), index);
    }
    return operands_.size() - 1;
  }

  template <typename Reach>
  void take(const c10::Storage& storage, uint32_t flags, const Reach& reach) {
    c10::StorageImpl* inner = storage.unsafeGetStorageImpl();
    if (!operators::is_watched(inner, backend_.type())) return;
    note_stream(backend_.current_stream(device_of(*inner)));
    // Between GPUs, work runs on the other's stream.
    if (device_.value_or(device_of(*inner)) != device_of(*inner)) distrust("used on a second GPU");
    device_ = device_of(*inner);
    if (is_fresh(*inner)) return;
    const size_t index = add(*inner);
    Operand& operand = operands_[index];
    if (operand.state == Operand::State::kJoined) {
      if (flags != MH_USE_MAY_BE_WRITTEN || origin_.is_foreign()) operand.use.flags |= flags;
      return;
    }
    if (operand.state == Operand::State::kMade) joining_.push_back(index);
    operand.state = Operand::State::kJoining;
    operand.use.size = storage.nbytes();
    operand.use.reached += reach();
    operand.use.flags |= flags;
  }

  // Brings them to the device, where they stay for the rest of the call.
  void join() {
    const Storages::Turn turn(storages_);
    for (const size_t index : joining_) {
      Operand& operand = operands_[index];
      operand.use.address = address_of(operand.inner());
      consider(operand, storages_.meet(operand.inner()));
    }
    report(
        [&](c10::DeviceIndex device, Uses& uses) {
          for (const size_t index : joining_) {
            const Operand& operand = operands_[index];
            if (operand.device == device && operand.is_reported) uses.push_back(operand.use);
          }
        },
        [](mh_allocator* heap, mh_stream stream, Uses& uses) {
          mh_pager_begin(heap, stream, uses.data(), uses.size());
        });
    for (const size_t index : joining_) {
      Operand& operand = operands_[index];
      operand.state = Operand::State::kJoined;
      operand.use.address = address_of(operand.inner());
      if (pin_reason_) storages_.note_pin(operand.inner(), pin_reason_, *stream_);
      Storages::Entry* entry = storages_.find(operand.inner());
      operand.is_held = entry && ++entry->holds;
    }
    joining_.clear();
  }

  // Leaves in `use` what the pager should hear.
  void settle(Operand& operand) {
    mh_use& use = operand.use;
    c10::StorageImpl& storage = operand.inner();
    operand.is_reported = false;
    if (operand.storage.expired()) return;
    Storages::Entry* entry = operand.is_held ? storages_.release(storage, use.address) : nullptr;
    if (is_fresh(storage)) {
      const size_t size = storage.nbytes();
      use = {address_of(storage), size, size, MH_USE_NEW | MH_USE_WRITTEN, 0, nullptr};
      // Someone may hold a storage that has only been given new memory.
      const bool is_new =
          std::ranges::count(resizable_, &storage) == 0 && epoch_ == storages_.epoch();
      if (pin_reason_) storages_.note_pin(storage, pin_reason_, *stream_);
      entry = is_new ? storages_.enrol(storage) : storages_.find(storage);
    } else if (address_of(storage) != use.address) {
      return;
    } else if (!entry) {
      entry = storages_.find(storage);
    }
    consider(operand, entry);
    // Or its address could be another block's by the time that the pager looks.
    operand.is_reported = operand.is_reported && storages_.revive(operand.storage);
  }

  Storages& storages_;
  Backend& backend_;
  const uint32_t name_;
  const uint64_t epoch_;
  const char* pin_reason_ = nullptr;
  addresses::Origin origin_;
  std::optional<mh_stream> stream_;
  std::optional<c10::DeviceIndex> device_;
  c10::SmallVector<addresses::Call, 8> calls_;
  c10::SmallVector<Operand, 4> operands_;
  std::optional<ska::flat_hash_map<const c10::StorageImpl*, size_t>> indices_;
  c10::SmallVector<size_t, 4> joining_;
  c10::SmallVector<const c10::StorageImpl*, 2> resizable_;
  // The large blocks that this thread was given meanwhile.
  c10::SmallVector<void*, 4> fresh_;
};

}  // namespace metalheap::paging
