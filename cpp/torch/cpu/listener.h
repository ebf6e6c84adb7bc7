// Tells the host's pager which large tensors each operator uses. No address ever changes here.
#pragma once

#include <ATen/MapAllocator.h>

#include <algorithm>
#include <vector>

#include "../paging/foreign_storages.h"

namespace metalheap::cpu {

using namespace operators;

class Listener {
 public:
  static constexpr bool kNeedsTensors = true;

  static void enable(mh_allocator* heap, bool is_wanted) {
    heap_ = heap;
    if (!foreign_) {
      foreign_ = new paging::ForeignStorages;
      // This makes the switch, which the pager would otherwise do under its lock.
      observe(nullptr, MH_OBSERVE_NOTHING);
      pthread_atfork(nullptr, [] { mh_pager_note_fork(heap_); }, nullptr);
    }
    const mh_pager_client client{nullptr, &observe, nullptr, nullptr, nullptr, nullptr};
    mh_pager_connect(heap, is_wanted ? &client : nullptr);
  }

  static void note_mapping(size_t size) { mh_pager_note_mapping(heap_, size); }

  static bool is_output(size_t size) {
    if (size <= kLargestUnwatched) return false;
    const auto running = observer::Observer<Listener>::running();
    return running && traits_of(*running).fills;
  }

  static void begin(const observer::Operator& op) {
    const auto inputs = op.inputs();
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      for_each_watched(inputs[argument], [&](const at::TensorBase& tensor, const auto& storage) {
        Call& call = call_of(op);
        uint64_t reached = reach(tensor, call.traits, argument, inputs);
        // However often it goes through them, it writes no more than the tensor's own bytes.
        if (call.traits.declares_write(argument)) reached = std::min(reached, bytes_of(tensor));
        call.add(storage, reached, write_flags(call.traits, argument));
      });
    }
    if (!running_) return;
    running_->inputs = running_->uses.size();
    if (running_->traits.kind == Kind::kView) return;
    foreign_->sweep(heap_);
    mh_pager_begin(heap_, 0, running_->uses.data(), running_->uses.size());
    running_->pass_on_origins();
  }

  static void end(const observer::Operator& op) {
    for (const c10::IValue& output : op.outputs()) {
      for_each_watched(output, [&](const at::TensorBase&, const c10::Storage& storage) {
        Call& call = call_of(op);
        if (!call.has_input(storage))
          call.add(storage, storage.nbytes(), MH_USE_WRITTEN | MH_USE_NEW);
      });
    }
    const std::unique_ptr<Call> call(std::exchange(running_, nullptr));
    if (!call || (call->traits.kind == Kind::kView && call->uses.size() == call->inputs)) {
      return mh_pager_end(heap_, 0, 0, nullptr, 0);
    }
    for (size_t index = 0; index < call->inputs; ++index) {
      if (call->storages[index].expired()) call->uses[index] = {};
    }
    mh_pager_end(heap_, 0, call->traits.name, call->uses.data(), call->uses.size());
    call->pass_on_origins();
  }

 private:
  struct Call {
    const Traits& traits;
    size_t inputs = 0;
    std::vector<mh_use> uses = {};
    std::vector<WeakStorage> storages = {};

    void add(const c10::Storage& storage, uint64_t reached, uint32_t flags) {
      void* address = address_of(*storage.unsafeGetStorageImpl());
      uses.push_back({address, storage.nbytes(), reached, flags, 0, nullptr});
      storages.push_back(storage.getWeakStorageImpl());
    }

    bool has_input(const c10::Storage& storage) const {
      void* address = address_of(*storage.unsafeGetStorageImpl());
      return std::ranges::count(uses.begin(), uses.begin() + inputs, address, &mh_use::address) > 0;
    }

    void pass_on_origins() const {
      for (size_t index = 0; index < uses.size(); ++index)
        foreign_->note(storages[index], uses[index]);
    }
  };

  static void observe(void*, int32_t level) {
    observer::Observer<Listener>::listen(level == MH_OBSERVE_OPERATORS);
  }

  static Call& call_of(const observer::Operator& op) {
    if (!running_) running_ = new Call{traits_of(op)};
    return *running_;
  }

  static uint64_t bytes_of(const at::TensorBase& tensor) {
    return static_cast<uint64_t>(tensor.numel()) * tensor.itemsize();
  }

  // As a DataLoader's batches are. The pager would have to ask the kernel.
  static bool is_in_shared_memory(const c10::Storage& storage) {
    const c10::DataPtr& data = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    const at::MapAllocator* mapping = at::MapAllocator::fromDataPtr(data);
    return mapping && mapping->flags() & at::ALLOCATOR_MAPPED_SHAREDMEM;
  }

  template <typename Visit>
  static void for_each_watched(const c10::IValue& value, const Visit& visit) {
    for_each_tensor(value, [&](const at::TensorBase& tensor) {
      const c10::Storage* storage = watched_storage(tensor, c10::kCPU);
      if (storage && is_plain(tensor) && !is_in_shared_memory(*storage) &&
          !foreign_->is_declined(*storage))
        visit(tensor, *storage);
    });
  }

  static inline mh_allocator* heap_ = nullptr;
  static inline paging::ForeignStorages* foreign_ = nullptr;
  // Null while the operator has no tensor worth watching. A pointer, since operators may run after
  // the thread's own objects have been destroyed.
  static inline thread_local Call* running_ = nullptr;
};

}  // namespace metalheap::cpu
