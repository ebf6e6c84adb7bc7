// Tells each GPU's pager which large tensors an operator uses, and decides which of them may move.
#pragma once

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/flat_hash_map.h>

#include "movables.h"

namespace metalheap::cuda {

// An outermost operator, with all that it calls. Those make the tensors that autograd saves.
class Call {
 public:
  Call(Movables& movables, const foresight::Habits& habits)
      : movables_(movables), name_(habits.name), epoch_(movables.epoch()) {}

  void note_allocation(void* address, cudaStream_t stream) {
    fresh_.push_back(address);
    note_stream(reinterpret_cast<mh_stream>(stream));
  }

  void forget(void* address) { std::erase(fresh_, address); }

  // Before this operator or one inside it runs.
  void take_inputs(c10::ArrayRef<const c10::IValue> inputs, const foresight::Habits& habits) {
    const size_t known = operands_.size();
    std::vector<c10::StorageImpl*> joining;
    is_wild_ |= habits.is_wild || c10::impl::TorchDispatchModeTLS::any_modes_set();
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      foresight::for_each_tensor(inputs[argument], [&](const at::TensorBase& tensor) {
        const bool is_plain = foresight::is_plain(tensor);
        is_wild_ |= !is_plain;
        const c10::Storage* storage = foresight::watched_storage(tensor, c10::kCUDA);
        if (!storage || (habits.only_views && !is_wild_)) return;
        note_stream(current_stream(storage->device().index()));
        if (is_fresh(*storage->unsafeGetStorageImpl())) return;
        const auto [index, is_new] = add(*storage);
        mh_use& use = operands_[index].use;
        if (is_new) joining.push_back(storage->unsafeGetStorageImpl());
        if (habits.declares_write(argument) || (is_new && !habits.is_candid)) {
          use.flags |= MH_USE_WRITTEN;
        }
        if (index >= known)
          use.reached += is_plain ? reach(tensor, habits, argument, inputs) : use.size;
      });
    }
    if (!joining.empty()) join(joining, std::span(operands_).subspan(known));
  }

  void take_outputs(c10::ArrayRef<c10::IValue> outputs) {
    if (fresh_.empty()) return;
    for (const c10::IValue& output : outputs) {
      foresight::for_each_tensor(output, [&](const at::TensorBase& tensor) {
        const c10::Storage* storage = foresight::watched_storage(tensor, c10::kCUDA);
        if (storage && is_fresh(*storage->unsafeGetStorageImpl())) add(*storage);
      });
    }
  }

  void finish() {
    const Movables::Turn turn(movables_);
    for (Operand& operand : operands_) settle(operand);
    for (c10::DeviceIndex device = 0; device < movables_.count(); ++device) {
      if (!movables_.is_watching(device)) continue;
      auto uses = uses_on(device, operands_);
      mh_pager_end(movables_.pager(device), name_, uses.data(), uses.size());
    }
  }

 private:
  struct Operand {
    WeakStorage storage;
    c10::DeviceIndex device;
    mh_use use;
    bool is_held = false;
  };

  // A hook may switch streams halfway.
  void note_stream(mh_stream stream) {
    is_wild_ |= stream_.value_or(stream) != stream;
    stream_ = stream;
  }

  bool is_fresh(c10::StorageImpl& storage) const {
    return std::ranges::count(fresh_, foresight::address_of(storage)) > 0;
  }

  std::pair<size_t, bool> add(const c10::Storage& storage) {
    c10::StorageImpl* inner = storage.unsafeGetStorageImpl();
    const auto [found, is_new] = indices_.emplace(inner, operands_.size());
    if (!is_new) return {found->second, false};
    const c10::DeviceIndex device = storage.device().index();
    // Between GPUs, work runs on the other's stream.
    is_wild_ |= !operands_.empty() && operands_.front().device != device;
    operands_.push_back({storage.getWeakStorageImpl(),
                         device,
                         {foresight::address_of(*inner), storage.nbytes(), 0, 0, 0}});
    return {found->second, true};
  }

  static std::vector<mh_use> uses_on(c10::DeviceIndex device, std::span<const Operand> operands) {
    std::vector<mh_use> uses;
    for (const Operand& operand : operands) {
      if (operand.device == device && operand.use.address) uses.push_back(operand.use);
    }
    return uses;
  }

  // Brings them to the GPU, where they stay for the rest of the call.
  void join(std::span<c10::StorageImpl* const> storages, std::span<Operand> operands) {
    const Movables::Turn turn(movables_);
    for (size_t index = 0; index < storages.size(); ++index) {
      mh_use& use = operands[index].use;
      use.address = foresight::address_of(*storages[index]);
      if (!movables_.stream_of(*storages[index])) use.flags |= MH_USE_FIXED;
    }
    for (c10::DeviceIndex device = 0; device < movables_.count(); ++device) {
      auto uses = uses_on(device, operands);
      if (!uses.empty()) mh_pager_begin(movables_.pager(device), uses.data(), uses.size());
    }
    for (size_t index = 0; index < storages.size(); ++index) {
      Operand& operand = operands[index];
      operand.use.address = foresight::address_of(*storages[index]);
      const auto stream = movables_.stream_of(*storages[index]);
      if (stream && *stream != current_stream(operand.device)) movables_.fix(*storages[index]);
      operand.is_held = movables_.hold(*storages[index]);
    }
  }

  // Leaves in `use` what the pager should hear.
  void settle(Operand& operand) {
    mh_use& use = operand.use;
    c10::StorageImpl* storage = movables_.revive(operand.storage);
    if (!storage) return void(use.address = nullptr);
    if (operand.is_held) movables_.release(*storage, use.address);
    if (is_wild_) movables_.fix(*storage);
    if (is_fresh(*storage)) {
      use = {foresight::address_of(*storage), storage->nbytes(), storage->nbytes(),
             MH_USE_NEW | MH_USE_WRITTEN, 0};
      const bool was_watched = !is_wild_ && epoch_ == movables_.epoch();
      if (was_watched && has_lasting_stream(operand.device))
        movables_.enrol(*storage, operand.storage);
    } else if (foresight::address_of(*storage) != use.address) {
      use.address = nullptr;
    }
    if (!movables_.stream_of(*storage)) use.flags |= MH_USE_FIXED;
  }

  static mh_stream current_stream(c10::DeviceIndex device) {
    return reinterpret_cast<mh_stream>(c10::cuda::getCurrentCUDAStream(device).stream());
  }

  // An external stream, whose id is its address, may be destroyed before a copy is ordered on it.
  static bool has_lasting_stream(c10::DeviceIndex device) {
    const c10::StreamId id = c10::cuda::getCurrentCUDAStream(device).id();
    return id == 0 || id % 2 != 0;
  }

  Movables& movables_;
  const uint32_t name_;
  const uint64_t epoch_;
  bool is_wild_ = false;
  std::optional<mh_stream> stream_;
  std::vector<Operand> operands_;
  ska::flat_hash_map<const c10::StorageImpl*, size_t> indices_;
  // The large blocks that this thread was given meanwhile, whose addresses nobody else has seen.
  std::vector<void*> fresh_;
};

class Listener {
 public:
  static constexpr bool kNeedsTensors = true;

  // Set once, before the first listening.
  static inline Movables* movables = nullptr;

  static void listen(bool is_wanted) { observer::Observer<Listener>::listen(is_wanted); }

  static void note_allocation(void* address, size_t size, cudaStream_t stream) {
    if (size > foresight::kLargestUnwatched && running_) running_->note_allocation(address, stream);
  }

  static void note_free(void* address) {
    if (running_) running_->forget(address);
  }

  // Python is about to be given the storage's address. It may be inside an operator, in a hook.
  static void note_escape(c10::StorageImpl& storage) {
    if (running_) running_->forget(foresight::address_of(storage));
    movables->pin(storage, true);
  }

  static void begin(const observer::Operator& op) {
    if (movables->is_orphan()) return listen(false);
    const foresight::Habits& habits = foresight::habits_of(op);
    running_ = new Call(*movables, habits);
    running_->take_inputs(op.inputs(), habits);
  }

  static void begin_inner(const observer::Operator& op) {
    if (running_) running_->take_inputs(op.inputs(), foresight::habits_of(op));
  }

  static void end_inner(const observer::Operator& op) {
    if (running_) running_->take_outputs(op.outputs());
  }

  static void end(const observer::Operator& op) {
    const std::unique_ptr<Call> call(std::exchange(running_, nullptr));
    if (!call || movables->is_orphan()) return;
    call->take_outputs(op.outputs());
    call->finish();
  }

 private:
  // A pointer, since operators may run after the thread's own objects have been destroyed.
  static inline thread_local Call* running_ = nullptr;
};

}  // namespace metalheap::cuda
