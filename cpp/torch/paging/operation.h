// An outermost operator, with all that it calls, as each device's pager should hear of it.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <span>

#include "../addresses/callers.h"
#include "../addresses/loan.h"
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

  void note_free(void* address) { std::erase(fresh_, address); }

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
  bool has(c10::StorageImpl& storage) const {
    return indices_.count(&storage) || is_fresh(storage);
  }

  // Whether the present caller is the innermost operator's own code.
  bool permits(const c10::StorageImpl& storage, const void* site) const {
    const auto& [call, loan] = calls_.back();
    return loan.covers(storage) || addresses::Callers::all().is_torch_up_to(call, site);
  }

  // Before this operator or one inside it runs.
  void enter(const observer::Operator& call, const operators::Traits& traits) {
    const addresses::Loan& loan = calls_.emplace_back(call, addresses::Loan(call, traits)).second;
    if (!loan && traits.pin_reason()) distrust(traits.pin_reason());
    is_foreign_ |= loan || c10::impl::TorchDispatchModeTLS::any_modes_set();
    const auto inputs = call.inputs();
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      if (inputs[argument].isStorage())
        take(inputs[argument].toStorage(), 0, MH_USE_MAY_BE_WRITTEN);
      operators::for_each_tensor(inputs[argument], [&](const at::TensorBase& tensor) {
        const bool is_plain = operators::is_plain(tensor);
        if (!is_plain) note_unusual(tensor);
        if (calls_.size() == 1 && traits.declares_write(argument)) {
          resizable_.push_back(
              tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
        }
        const c10::Storage* storage = watched(tensor);
        if (!storage) return;
        if (traits.kind == operators::Kind::kView && !pin_reason_) return void(add(*storage));
        take(*storage, is_plain ? reach(tensor, traits, argument, inputs) : storage->nbytes(),
             write_flags(traits, argument));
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
        if (storage && is_fresh(*storage->unsafeGetStorageImpl())) add(*storage);
      });
    }
  }

  void finish() {
    const Storages::Turn turn(storages_);
    for (Operand& operand : operands_) settle(operand);
    for (c10::DeviceIndex device = 0; device < backend_.count(); ++device) {
      if (!storages_.is_observing(device)) continue;
      std::vector<mh_use> uses;
      for (const Operand& operand : operands_) {
        if (operand.device == device && operand.use.address) uses.push_back(operand.use);
      }
      const mh_stream stream = uses.empty() ? 0 : backend_.current_stream(device);
      mh_pager_end(backend_.heap(device), stream, name_, uses.data(), uses.size());
    }
  }

 private:
  struct Operand {
    // Until it joins, operators have only made views of it.
    enum class State { kViewed, kJoining, kJoined };

    WeakStorage storage;
    c10::DeviceIndex device;
    mh_use use = {};
    State state = State::kViewed;
    bool is_held = false;
  };

  const c10::Storage* watched(const at::TensorBase& tensor) {
    const c10::Storage* storage = operators::watched_storage(tensor, backend_.type());
    if (storage && !operators::has_usual_class(tensor)) note_unusual(tensor);
    return storage;
  }

  // A subclass in Python reaches its tensors only by operators and accessors, which are all heard.
  void note_unusual(const at::TensorBase& tensor) {
    is_foreign_ = true;
    if (!tensor.unsafeGetTensorImpl()->is_python_dispatch() || !operators::has_usual_class(tensor)) {
      distrust("used with a sparse, nested or wrapped tensor");
    }
  }

  bool is_fresh(c10::StorageImpl& storage) const {
    return std::ranges::count(fresh_, address_of(storage)) > 0;
  }

  size_t add(const c10::Storage& storage) {
    c10::StorageImpl* inner = storage.unsafeGetStorageImpl();
    const auto [found, is_new] = indices_.emplace(inner, operands_.size());
    if (is_new) operands_.push_back({storage.getWeakStorageImpl(), device_of(*inner)});
    return found->second;
  }

  // Within torch's own code, what an inner operator may write of an outer one's arguments is the
  // outer one's word.
  void take(const c10::Storage& storage, uint64_t reached, uint32_t flags) {
    c10::StorageImpl* inner = storage.unsafeGetStorageImpl();
    if (!operators::is_watched(inner, backend_.type())) return;
    note_stream(backend_.current_stream(device_of(*inner)));
    // Between GPUs, work runs on the other's stream.
    if (device_.value_or(device_of(*inner)) != device_of(*inner)) distrust("used on a second GPU");
    device_ = device_of(*inner);
    if (is_fresh(*inner)) return;
    const size_t index = add(storage);
    Operand& operand = operands_[index];
    if (operand.state == Operand::State::kJoined)
      return void(operand.use.flags |= is_foreign_ ? flags : flags & MH_USE_WRITTEN);
    if (operand.state == Operand::State::kViewed) joining_.emplace_back(index, inner);
    operand.state = Operand::State::kJoining;
    operand.use.size = storage.nbytes();
    operand.use.reached += reached;
    operand.use.flags |= flags;
  }

  // Brings them to the device, where they stay for the rest of the call.
  void join() {
    const Storages::Turn turn(storages_);
    for (c10::DeviceIndex device = 0; device < backend_.count(); ++device) {
      std::vector<mh_use> uses;
      for (const auto& [index, storage] : joining_) {
        if (operands_[index].device != device) continue;
        mh_use& use = uses.emplace_back(operands_[index].use);
        use.address = address_of(*storage);
        use.pin_reason = pin_reason_ ? pin_reason_ : storages_.pin_reason(*storage);
      }
      if (uses.empty()) continue;
      mh_pager_begin(backend_.heap(device), backend_.current_stream(device), uses.data(),
                     uses.size());
    }
    for (const auto& [index, storage] : joining_) {
      Operand& operand = operands_[index];
      operand.state = Operand::State::kJoined;
      operand.use.address = address_of(*storage);
      if (pin_reason_) storages_.note_pin(*storage, pin_reason_, *stream_);
      operand.is_held = storages_.hold(*storage);
    }
    joining_.clear();
  }

  // Leaves in `use` what the pager should hear.
  void settle(Operand& operand) {
    mh_use& use = operand.use;
    if (operand.state == Operand::State::kViewed && fresh_.empty()) return;
    c10::StorageImpl* storage = storages_.revive(operand.storage);
    if (!storage) return void(use.address = nullptr);
    if (operand.is_held) storages_.release(*storage, use.address);
    if (is_fresh(*storage)) {
      const size_t size = storage->nbytes();
      use = {address_of(*storage), size, size, MH_USE_NEW | MH_USE_WRITTEN, 0, nullptr};
      // Someone may hold a storage that has only been given new memory.
      const bool is_new = std::ranges::count(resizable_, storage) == 0;
      if (pin_reason_) storages_.note_pin(*storage, pin_reason_, *stream_);
      if (is_new && epoch_ == storages_.epoch()) storages_.enrol(*storage);
    } else if (address_of(*storage) != use.address) {
      use.address = nullptr;
    }
    use.pin_reason = storages_.pin_reason(*storage);
  }

  Storages& storages_;
  Backend& backend_;
  const uint32_t name_;
  const uint64_t epoch_;
  const char* pin_reason_ = nullptr;
  // A borrower, a mode or a subclass has had a part in it.
  bool is_foreign_ = false;
  std::optional<mh_stream> stream_;
  std::optional<c10::DeviceIndex> device_;
  c10::SmallVector<std::pair<observer::Operator, addresses::Loan>, 8> calls_;
  c10::SmallVector<Operand, 4> operands_;
  ska::flat_hash_map<const c10::StorageImpl*, size_t> indices_;
  c10::SmallVector<std::pair<size_t, c10::StorageImpl*>, 4> joining_;
  c10::SmallVector<const c10::StorageImpl*, 2> resizable_;
  // The large blocks that this thread was given meanwhile.
  std::vector<void*> fresh_;
};

}  // namespace metalheap::paging
