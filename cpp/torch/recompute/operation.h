// An outermost operator, with all that it calls. It keeps their tensors resident, frees them to be
// written, and records the calls that could be run again.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/GradMode.h>

#include <chrono>

#include "../addresses/access.h"
#include "replayer.h"

namespace metalheap::recompute {

class Operation {
 public:
  Operation(Values& values, Replayer& replayer, bool is_trusted)
      : values_(values), replayer_(replayer), backend_(values.backend), is_trusted_(is_trusted) {}

  bool is_over() const { return calls_.empty(); }
  const addresses::Call& innermost() const { return calls_.back().call; }

  // Before this operator or one inside it runs.
  void enter(const observer::Operator& call) {
    const Traits& traits = traits_of(call, backend_.type);
    const bool is_open = calls_.empty() || calls_.back().records_inner;
    const bool is_wrapper = traits.is_composite || (traits.is_cast && is_casting());
    calls_.push_back({{call, traits.table}, operands_.size()});
    if (innermost().is_loan()) origin_.note_loan();
    is_trusted_ &= traits.handle || innermost().is_loan();
    if (innermost().is_view() && is_trusted_) {
      calls_.back().records_inner = is_open && is_wrapper;
      return;
    }
    // torch would drop the error, so it is thrown when the kernel comes for its tensors.
    try {
      const bool writes = take_arguments(call, traits, is_wrapper);
      calls_.back().records_inner = is_open && is_wrapper && !writes;
      if (is_open && !is_wrapper && traits.table.repeats && calls_.back().has_tensors &&
          may_record()) {
        begin_recording(call, traits);
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  // After it. Returns the device whose values it had, if this is a good time to drop some.
  Values::Device* leave(const observer::Operator& call) {
    const auto finish = c10::make_scope_exit([this] { finish_call(); });
    Call& innermost = calls_.back();
    if (!is_trusted_) {
      for (const c10::IValue& output : call.outputs()) {
        for_each_followed(output, [&](c10::StorageImpl& storage) { replayer_.expose(storage); });
      }
    } else if (innermost.recipe && !call.outputs().empty() && innermost.recipe->drew_alone()) {
      finish_recording(innermost, call.outputs());
    }
    const bool is_open = calls_.size() == 1 || calls_.end()[-2].records_inner;
    return is_open && operands_.size() > innermost.first_operand ? operands_.back().value.device
                                                                 : nullptr;
  }

  // torch's own code is about to use the storage. Unless a call has vouched for it, it may write
  // it.
  void note_access(c10::StorageImpl& storage) {
    if (failure_) std::rethrow_exception(failure_);
    if (!is_trusted_) return replayer_.expose(storage);
    if (innermost().is_view() || !values_.may_have_value(storage)) return;
    if (outer_use(storage) == Use::kUnknown) take(storage, Use::kWritten);
  }

 private:
  enum class Use {
    // The operators inside will say.
    kUnknown,
    kRead,
    kWritten,
  };

  struct Operand {
    c10::StorageImpl* storage;
    Values::Ref value;
    Use use;
  };

  struct Call {
    addresses::Call call;
    size_t first_operand;
    bool has_tensors = false, records_inner = false;
    std::unique_ptr<Recipe> recipe = {};
    std::chrono::steady_clock::time_point start = {};
  };

  template <typename Visit>
  void for_each_followed(const c10::IValue& value, const Visit& visit) {
    const auto offer = [&](const c10::Storage& storage) {
      if (backend_.follows(storage.unsafeGetStorageImpl())) visit(*storage.unsafeGetStorageImpl());
    };
    if (value.isStorage()) offer(value.toStorage());
    operators::for_each_tensor(value,
                               [&](const at::TensorBase& tensor) { offer(storage_of(tensor)); });
  }

  // Returns whether it may write any that is large.
  bool take_arguments(const observer::Operator& call, const Traits& traits, bool is_wrapper) {
    const auto inputs = call.inputs();
    for (const c10::IValue& input : inputs) {
      for_each_followed(input, [&](c10::StorageImpl&) { calls_.back().has_tensors = true; });
    }
    if (!calls_.back().has_tensors) return false;
    const bool is_ordered = is_trusted_ && are_ordered(inputs);
    bool writes = false;
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      const bool is_storage = inputs[argument].isStorage();
      const bool may_write = is_storage || (is_wrapper ? traits.table.declares_write(argument)
                                                       : traits.table.may_write(argument));
      for_each_followed(inputs[argument], [&](c10::StorageImpl& storage) {
        if (!is_ordered) return replayer_.expose(storage);
        const bool has_value = values_.may_have_value(storage);
        const Use outer = has_value ? outer_use(storage) : Use::kUnknown;
        if (outer == Use::kWritten) return;
        if (outer == Use::kRead && !traits.table.declares_write(argument) &&
            !(may_write && origin_.is_foreign()))
          return;
        writes |= may_write;
        if (!has_value) return;
        const bool is_read = !traits.table.may_write(argument);
        take(storage, may_write ? Use::kWritten : is_read ? Use::kRead : Use::kUnknown);
      });
    }
    return writes;
  }

  // Whether all of its work on them is heard, and is done in the order of the default stream.
  bool are_ordered(c10::ArrayRef<const c10::IValue> inputs) const {
    bool are_ordered = true;
    std::optional<c10::Device> first;
    for (const c10::IValue& input : inputs) {
      operators::for_each_tensor(input, [&](const at::TensorBase& tensor) {
        if (!storage_of(tensor)) return;
        if (backend_.follows(storage_of(tensor).unsafeGetStorageImpl())) {
          are_ordered &= operators::has_usual_class(tensor);
        }
        // A GPU's copy to or from the CPU is in order with the GPU's other work, but not the CPU's.
        const c10::Device device = storage_of(tensor).device();
        if (device.is_meta() || (device.is_cpu() && backend_.type != c10::kCPU)) return;
        are_ordered &= device.type() == backend_.type && first.value_or(device) == device;
        first = device;
      });
    }
    return are_ordered && (!first || backend_.is_on_default_stream(*first));
  }

  // The most that the calls so far do with it.
  Use outer_use(const c10::StorageImpl& storage) const {
    Use use = Use::kUnknown;
    for (const Operand& operand : operands_) {
      if (operand.storage == &storage) use = std::max(use, operand.use);
    }
    return use;
  }

  // If it has a value, that is resident until the innermost call ends.
  void take(c10::StorageImpl& storage, Use use) {
    bool is_dropped = false;
    {
      const Values::Turn turn(values_);
      const std::optional<Values::Ref> value = values_.find(storage);
      if (!value) return;
      values_.begin_use(*value);
      operands_.push_back({&storage, *value, Use::kUnknown});
      is_dropped = (*value)->is_dropped;
    }
    if (is_dropped || use == Use::kWritten)
      replayer_.restore(operands_.back().value, use == Use::kWritten);
    operands_.back().use = use;
  }

  bool is_casting() const {
    return !c10::impl::tls_is_dispatch_key_excluded(autocast_key(backend_.type));
  }

  // Only autograd keeps tensors for long. Its hooks, and any mode, could run the program's own
  // code.
  bool may_record() const {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    return is_trusted_ && c10::GradMode::is_enabled() && !values_.is_paused() &&
           keys.included_ == c10::default_included_set &&
           !keys.excluded_.has(c10::DispatchKey::AutogradFunctionality) &&
           at::SavedTensorDefaultHooks::get_tls_state().stack.empty() &&
           !at::NoTF32Guard::should_disable_tf32() && !at::in_parallel_region();
  }

  // Its address has left torch, but no array is known to lie over it.
  bool is_checkable(c10::StorageImpl& storage) const {
    // NumPy's view of a storage makes it unresizable, and torch's view of an array has this
    // deleter.
    static const c10::DeleterFnPtr around_array =
        c10::InefficientStdFunctionContext::makeDataPtr(nullptr, {}, c10::kCPU).get_deleter();
    if (backend_.owns(storage)) return storage.resizable();
    return !values_.is_exposed(storage) &&
           storage._mutable_data_ptr_no_checks().get_deleter() != around_array;
  }

  void begin_recording(const observer::Operator& call, const Traits& traits) {
    std::unique_ptr<Recipe> recipe = Recipe::of(traits, call.inputs(), backend_);
    if (!recipe) return;
    c10::SmallVector<Recipe::Input*, 1> shared;
    {
      const Values::Turn turn(values_);
      if (!values_.device_of(*recipe->inputs[0].storage).is_recording) return;
      for (Recipe::Input& input : recipe->inputs) {
        if (values_.is_private(*input.storage)) continue;
        if (!input.is_weight || !is_checkable(*input.storage)) return;
        shared.push_back(&input);
      }
      for (Recipe::Input& input : std::span(recipe->inputs).subspan(recipe->overwrites())) {
        std::optional<Values::Ref> value = values_.find(*input.storage);
        if (!value) {
          const bool is_written = recipe->writes_in_place() && &input == &recipe->inputs[0];
          value = values_.add(*input.storage);
          operands_.push_back({input.storage, *value, is_written ? Use::kWritten : Use::kRead});
        }
        input.value = value->number;
      }
    }
    // The program itself needs none of this memory, so it goes on without the recipe.
    try {
      recipe->prepare(backend_);
      for (Recipe::Input* input : shared) {
        input->checksum = checksum_of(c10::Storage(HeldStorage::reclaim_copy(input->storage)));
      }
      if (values_.is_checked() && !replayer_.is_seen_to_repeat(*recipe)) return;
    } catch (const c10::Error&) {
      return;
    }
    calls_.back().recipe = std::move(recipe);
    calls_.back().start = std::chrono::steady_clock::now();
  }

  void finish_recording(Call& call, c10::ArrayRef<c10::IValue> results) {
    const std::shared_ptr<Recipe> recipe = std::move(call.recipe);
    mh_work work{0, recipe->multiply_adds(results[0].toTensor()), 0};
    if (backend_.is_timed) {
      work.nanoseconds =
          std::chrono::nanoseconds(std::chrono::steady_clock::now() - call.start).count();
    }
    const Values::Turn turn(values_);
    Values::Device& device =
        values_.devices.at(std::max<c10::DeviceIndex>(recipe->device().index(), 0));
    if (!device.is_recording || values_.is_paused()) return;
    c10::SmallVector<mh_value, 4> inputs, outputs;
    std::optional<Values::Ref> overwritten;
    for (const Recipe::Input& input : recipe->inputs) {
      if (input.value < 0) continue;
      // Its address may have been taken meanwhile.
      if (!device.values[input.value].storage) return;
      inputs.push_back(input.value);
      work.bytes += input.storage->nbytes();
    }
    for (size_t place = 0; place < results.size(); ++place) {
      if (!results[place].isTensor() || !results[place].toTensor().defined()) continue;
      c10::StorageImpl* storage = storage_of(results[place].toTensor()).unsafeGetStorageImpl();
      if (!backend_.follows(storage) || storage->device() != recipe->device() ||
          !values_.is_private(*storage)) {
        continue;
      }
      if (const auto earlier = values_.find(*storage)) {
        if (!recipe->writes_in_place()) continue;
        // It ends once the recipe has taken it.
        values_.unbind(*earlier);
        overwritten = earlier;
      }
      operands_.push_back({storage, values_.add(*storage), Use::kRead});
      outputs.push_back(operands_.back().value.number);
      recipe->outputs.push_back({place, storage->nbytes()});
      work.bytes += storage->nbytes();
    }
    if (outputs.empty()) return;
    const mh_recipe number = mh_recomputer_add_recipe(device.core, inputs.data(), inputs.size(),
                                                      outputs.data(), outputs.size(), work);
    if (number >= 0) values_.add(recipe, device, number);
    if (overwritten) mh_recomputer_end_value(device.core, overwritten->number);
  }

  void finish_call() {
    const size_t first = calls_.back().first_operand;
    if (operands_.size() > first) {
      const Values::Turn turn(values_);
      for (const Operand& operand : std::span(operands_).subspan(first)) {
        if (operand.use == Use::kWritten) values_.end(operand.value);
        values_.end_use(operand.value);
      }
      operands_.erase(operands_.begin() + first, operands_.end());
    }
    calls_.pop_back();
  }

  Values& values_;
  Replayer& replayer_;
  const Backend& backend_;
  // Not if it may use an address after it has returned.
  bool is_trusted_;
  addresses::Origin origin_;
  std::exception_ptr failure_;
  c10::SmallVector<Call, 8> calls_;
  c10::SmallVector<Operand, 8> operands_;
};

}  // namespace metalheap::recompute
