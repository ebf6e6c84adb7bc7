// Finding the tensors among an operator's values, without disturbing them.
#pragma once

#include <ATen/core/Tensor.h>

#include "habits.h"

namespace metalheap::foresight {

// A strong reference would change what torch sees of a storage's count.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using HeldStorage = c10::intrusive_ptr<c10::StorageImpl>;

// Smaller blocks share pages, and are not worth a move.
constexpr size_t kLargestUnwatched = 1 << 20;

// Unlike data_ptr(), this runs no hook.
inline void* address_of(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks().get();
}

// Any other may keep tensors inside itself, or answer questions about itself in Python.
inline bool is_plain(const at::TensorBase& tensor) {
  const c10::TensorImpl& inner = *tensor.unsafeGetTensorImpl();
  return !inner.is_python_dispatch() && !inner.has_symbolic_sizes_strides() && !inner.is_nested() &&
         inner.layout() == c10::kStrided;
}

// Null unless it is large, and on that kind of device.
inline const c10::Storage* watched_storage(const at::TensorBase& tensor, c10::DeviceType type) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  const bool is_watched = observer::block_of(tensor) && storage.device_type() == type &&
                          storage.sym_nbytes().maybe_as_int() > int64_t{kLargestUnwatched};
  return is_watched ? &storage : nullptr;
}

// How many bytes the operator would fetch across a link, if it read a plain tensor where it lay.
inline uint64_t reach(const at::TensorBase& tensor, const Habits& habits, size_t argument) {
  constexpr uint64_t kPassesOfAProduct = 32;
  if (argument == 0 && habits.glimpses_first) return 0;
  uint64_t bytes = tensor.itemsize() * (habits.rereads ? kPassesOfAProduct : 1);
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) != 0 || tensor.size(axis) == 0) bytes *= tensor.size(axis);
  }
  return bytes;
}

template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isTuple()) {
    for (const c10::IValue& each : value.toTupleRef().elements()) for_each_tensor(each, visit);
  } else if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) for_each_tensor(each, visit);
  }
}

}  // namespace metalheap::foresight
