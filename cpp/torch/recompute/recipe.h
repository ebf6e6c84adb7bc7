// One call of an operator, kept so that it can be run again with the same bits.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/CPUAllocator.h>

#include "backend.h"
#include "bytes.h"
#include "metalheap_recomputer.h"
#include "settings.h"
#include "traits.h"

namespace metalheap::recompute {

inline const c10::Storage& storage_of(const at::TensorBase& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

// Its storage, sizes and type are all that there is to it, and its accessors are heard.
inline bool is_ordinary(const at::TensorBase& tensor) {
  return operators::is_plain(tensor) && storage_of(tensor) && operators::has_usual_class(tensor);
}

class Recipe {
 public:
  // A large storage that it takes.
  struct Input {
    c10::StorageImpl* storage;  // Only while the first call lasts.
    // Whether it is only taken as a weight.
    bool is_weight;
    mh_value value = -1;
    // Defined if others could write it unseen.
    at::Tensor checksum = {};
  };

  // Null unless the call repeats exactly, and takes a large tensor.
  static std::unique_ptr<Recipe> of(const Traits& traits, c10::ArrayRef<const c10::IValue> inputs,
                                    const Backend& backend) {
    std::unique_ptr<Recipe> recipe(new Recipe(traits, backend.type));
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      if (!recipe->add(inputs[argument], argument, backend)) return nullptr;
    }
    if (recipe->inputs.empty() || !recipe->meets_conditions()) return nullptr;
    if (recipe->writes_in_place() && recipe->views_[0].input != 0) return nullptr;
    recipe->multiply_adds_ = recipe->multiply_adds_for_each_result(inputs);
    return recipe;
  }

  c10::SmallVector<Input, 2> inputs;
  // The operator's results that are values, in the order that the core knows them.
  struct Output {
    size_t place, size;
  };
  c10::SmallVector<Output, 1> outputs;

  c10::Device device() const { return *device_; }
  bool writes_in_place() const { return traits_.table.declares_write(0); }
  // It is in place, and nothing of the first input is left.
  bool overwrites() const { return traits_.generator.has_value(); }
  // Recipes of one kind run the same kernel.
  std::pair<const Traits*, c10::ScalarType> kind() const {
    return {&traits_, views_[0].type.toScalarType()};
  }

  uint64_t multiply_adds(const at::TensorBase& result) const {
    return multiply_adds_ * result.numel();
  }

  // Just before the first call. Small tensors may change before a replay, so it keeps copies.
  void prepare(const Backend& backend) {
    for (View& view : views_) {
      if (view.input >= 0) continue;
      if (view.copy.device().is_cpu()) {
        copy_aligned(view);
      } else {
        view.copy = backend.copy(view.copy);
      }
    }
    if (!traits_.generator) return;
    const c10::IValue& given = arguments_[*traits_.generator];
    source_ = given.isNone() ? at::globalContext().defaultGenerator(device()) : given.toGenerator();
    const std::lock_guard lock(source_.mutex());
    arguments_[*traits_.generator] = source_.clone();
  }

  // Just after it. False if another thread may have drawn random numbers first.
  bool drew_alone() {
    if (!traits_.generator) return true;
    // The kernel takes one seed from the generator, whatever the size.
    const OwnOperators own;
    at::Generator expected = arguments_[*traits_.generator].toGenerator().clone();
    const c10::ScalarType type = views_[0].type.toScalarType();
    tensor_over(new_storage(c10::elementSize(type), c10::GetCPUAllocator()), type)
        .bernoulli_(0.5, expected);
    at::Generator source = std::exchange(source_, {});
    const at::Tensor state = [&] {
      const std::lock_guard lock(source.mutex());
      return source.get_state();
    }();
    return state.equal(expected.get_state());
  }

  // `storages` are those of the inputs. One that it overwrites may be left empty. Returns the
  // storage of each result.
  std::vector<c10::Storage> run(std::vector<c10::Storage> storages) const {
    TORCH_CHECK(settings_ == current_settings(device().type()),
                "metalheap cannot recompute the result of ", traits_.handle->schema().name(),
                ": one of torch's settings, or the number of threads, is not what it was. "
                "Set METALHEAP_RECOMPUTE=0");
    const OwnOperators own;
    if (!storages[0]) storages[0] = new_storage(first_size_, c10::GetCPUAllocator());
    std::vector<c10::IValue> stack(arguments_.begin(), arguments_.end());
    if (traits_.generator)
      stack[*traits_.generator] = stack[*traits_.generator].toGenerator().clone();
    for (const View& view : views_) {
      at::Tensor tensor = view.over(view.input < 0 ? view.copy : storages[view.input]);
      c10::IValue& argument = stack[view.argument];
      if (!view.is_in_list) {
        argument = std::move(tensor);
      } else {
        if (argument.isNone()) argument = c10::List<at::Tensor>();
        argument.toTensorList().push_back(std::move(tensor));
      }
    }
    traits_.handle->callBoxed(stack);
    std::vector<c10::Storage> results;
    for (const c10::IValue& result : stack) {
      const bool has_storage = result.isTensor() && result.toTensor().defined();
      results.push_back(has_storage ? storage_of(result.toTensor()) : c10::Storage());
    }
    for (const auto& [place, size] : outputs) {
      TORCH_CHECK(results[place] && results[place].nbytes() == size,
                  "metalheap recomputed the result of ", traits_.handle->schema().name(),
                  ", and its size changed. Set METALHEAP_RECOMPUTE=0");
    }
    return results;
  }

 private:
  struct View {
    size_t argument;
    bool is_in_list;
    // In `inputs`, or else it has a copy.
    int input;
    c10::Storage copy;
    c10::SmallVector<int64_t, 5> sizes, strides;
    int64_t offset;
    caffe2::TypeMeta type;
    // Some kernels are chosen by it.
    bool requires_grad;
    bool is_wrapped_number;

    at::Tensor over(const c10::Storage& storage) const {
      at::Tensor tensor = tensor_over(storage, type.toScalarType());
      c10::TensorImpl& inner = *tensor.unsafeGetTensorImpl();
      inner.set_sizes_and_strides(c10::IntArrayRef(sizes), c10::IntArrayRef(strides), offset);
      if (is_wrapped_number) inner.set_wrapped_number(true);
      if (requires_grad) inner.set_requires_grad(true);
      return tensor;
    }
  };

  // The CPU's kernels tell addresses apart up to this.
  static constexpr size_t kAlignment = 64;

  Recipe(const Traits& traits, c10::DeviceType type)
      : traits_(traits), settings_(current_settings(type)) {}

  static c10::Storage new_storage(size_t size, c10::Allocator* allocator) {
    return c10::Storage(c10::Storage::use_byte_size_t(), size, allocator);
  }

  bool add(const c10::IValue& value, size_t argument, const Backend& backend) {
    if (value.isTensor() && value.toTensor().defined()) {
      arguments_.emplace_back();
      return add(value.toTensor(), argument, false, backend);
    }
    if (value.isTensorList() && !value.toListRef().empty()) {
      arguments_.emplace_back();
      return std::ranges::all_of(value.toListRef(), [&](const c10::IValue& each) {
        return each.toTensor().defined() && add(each.toTensor(), argument, true, backend);
      });
    }
    bool has_tensors = false;
    operators::for_each_tensor(value, [&](const at::TensorBase&) { has_tensors = true; });
    // A list may be the caller's own.
    arguments_.push_back(value.isList() ? c10::IValue(value.toList().copy()) : value);
    return !has_tensors;
  }

  bool add(const at::TensorBase& tensor, size_t argument, bool is_in_list, const Backend& backend) {
    if (!is_ordinary(tensor) || tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor())
      return false;
    const bool is_number = tensor.is_cpu() && tensor.dim() == 0 && backend.type != c10::kCPU;
    if (!is_number) {
      if (tensor.device().type() != backend.type) return false;
      if (std::exchange(device_, tensor.device()).value_or(tensor.device()) != tensor.device())
        return false;
    }
    View view{argument,
              is_in_list,
              -1,
              {},
              {},
              {},
              tensor.storage_offset(),
              tensor.dtype(),
              tensor.requires_grad(),
              tensor.unsafeGetTensorImpl()->is_wrapped_number()};
    view.sizes.assign(tensor.sizes().begin(), tensor.sizes().end());
    view.strides.assign(tensor.strides().begin(), tensor.strides().end());
    c10::StorageImpl* storage = storage_of(tensor).unsafeGetStorageImpl();
    if (backend.follows(storage)) {
      // It would be written again.
      if (traits_.table.may_write(argument) && !(argument == 0 && writes_in_place())) return false;
      const auto known = std::ranges::find(inputs, storage, &Input::storage);
      view.input = static_cast<int>(known - inputs.begin());
      if (known == inputs.end()) inputs.push_back({storage, true});
      inputs[view.input].is_weight &= argument == traits_.weight;
      if (argument == 0) first_size_ = storage->nbytes();
    } else {
      // Only on the CPU can a copy be given any alignment.
      const auto address = reinterpret_cast<uintptr_t>(operators::address_of(*storage));
      const bool can_copy =
          tensor.is_cpu() ? address % tensor.itemsize() == 0 : backend.owns(*storage);
      if (!can_copy || storage->nbytes() > kLargestCopied) return false;
      view.copy = storage_of(tensor);
    }
    views_.push_back(std::move(view));
    return true;
  }

  bool meets_conditions() const {
    if (traits_.dropout && arguments_[*traits_.dropout].toDouble() != 0) return false;
    // cuDNN's choice of kernel would depend on timing, and its transposed ones add in any order.
    if (traits_.transposed && device().is_cuda() &&
        (arguments_[*traits_.transposed].toBool() || at::globalContext().benchmarkCuDNN())) {
      return false;
    }
    if (!traits_.generator) return true;
    // Dropout's mask on the CPU.
    const View& target = views_[0];
    return device().is_cpu() && writes_in_place() && views_.size() == 1 &&
           c10::multiply_integers(target.sizes) * target.type.itemsize() == first_size_;
  }

  uint64_t multiply_adds_for_each_result(c10::ArrayRef<const c10::IValue> values) const {
    if (traits_.product == Traits::Product::kNone) return 0;
    if (traits_.product == Traits::Product::kAttention) return 2 * values[1].toTensor().size(-2);
    const at::TensorBase& weight = values[*traits_.weight].toTensor();
    if (weight.numel() == 0 || weight.dim() < 2) return 0;
    if (traits_.product == Traits::Product::kConvolution) return weight.numel() / weight.size(0);
    return values[*traits_.weight - 1].toTensor().size(-1);
  }

  static void copy_aligned(View& view) {
    const void* source = operators::address_of(*view.copy.unsafeGetStorageImpl());
    const size_t size = view.copy.nbytes(),
                 padding = reinterpret_cast<uintptr_t>(source) % kAlignment;
    c10::Storage copy = new_storage(padding + size, c10::GetCPUAllocator());
    if (size > 0) std::memcpy(static_cast<char*>(copy.mutable_data()) + padding, source, size);
    view.offset += padding / view.type.itemsize();
    view.copy = std::move(copy);
  }

  const Traits& traits_;
  const Settings settings_;
  // With None in place of each tensor.
  c10::SmallVector<c10::IValue, 4> arguments_;
  c10::SmallVector<View, 2> views_;
  std::optional<c10::Device> device_;
  size_t first_size_ = 0;
  uint64_t multiply_adds_ = 0;
  at::Generator source_;
};

}  // namespace metalheap::recompute
