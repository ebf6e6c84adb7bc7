// Finding the tensors among an operator's values, without disturbing them, and describing their
// use.
#pragma once

#include <ATen/core/Tensor.h>

#include "metalheap_pager.h"
#include "table.h"

namespace metalheap::operators {

// A strong reference would change what torch sees of a storage's count.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
using HeldStorage = c10::intrusive_ptr<c10::StorageImpl>;

// Smaller blocks share pages, and are not worth a move.
constexpr size_t kLargestUnwatched = 1 << 20;

// Unlike data_ptr(), this runs no hook.
inline void* address_of(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks().get();
}

inline c10::DeviceIndex device_of(const c10::StorageImpl& storage) {
  return std::max<c10::DeviceIndex>(storage.device().index(), 0);
}

// Not if it was made around an address, or shares one by copy-on-write.
inline bool owns_block(c10::StorageImpl& storage, c10::DeleterFnPtr deleter) {
  const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  return data.get_deleter() == deleter && data.get_context() == data.get();
}

// Any other may keep tensors inside itself, or answer questions about itself in Python.
inline bool is_plain(const at::TensorBase& tensor) {
  const c10::TensorImpl& inner = *tensor.unsafeGetTensorImpl();
  return !inner.is_python_dispatch() && !inner.has_symbolic_sizes_strides() && !inner.is_nested() &&
         inner.layout() == c10::kStrided;
}

// Another class of tensor has its own accessors, which nobody hears.
inline bool has_usual_class(const at::TensorBase& tensor) {
  const c10::TensorImpl& inner = *tensor.unsafeGetTensorImpl();
  return typeid(inner) == typeid(c10::TensorImpl);
}

inline bool is_watched(c10::StorageImpl* storage, c10::DeviceType type) {
  return storage && storage->device_type() == type && address_of(*storage) &&
         storage->sym_nbytes().maybe_as_int() > int64_t{kLargestUnwatched};
}

// Null unless it is large, and on that kind of device.
inline const c10::Storage* watched_storage(const at::TensorBase& tensor, c10::DeviceType type) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  return is_watched(storage.unsafeGetStorageImpl(), type) ? &storage : nullptr;
}

// About how many rows a product multiplies one of its arguments by.
inline int64_t rows_against(const at::TensorBase& matrix, c10::ArrayRef<const c10::IValue> inputs) {
  int64_t rows = 0;
  for (const c10::IValue& input : inputs) {
    if (!input.isTensor()) continue;
    const at::TensorBase& other = input.toTensor();
    if (other.is_same(matrix) || !is_plain(other) || other.dim() == 0 || other.numel() == 0)
      continue;
    // Which side they share is not known, so it takes the longest that could be.
    int64_t shared = 1;
    for (const int64_t side : other.sizes().slice(std::max<int64_t>(0, other.dim() - 2))) {
      if (side == matrix.size(-1) || side == matrix.size(-2)) shared = std::max(shared, side);
    }
    if (shared > 1) rows = std::max(rows, other.numel() / shared);
  }
  return rows > 0 ? rows : matrix.size(-2);
}

// mh_use's `reached`, for a plain tensor in one of the operator's arguments.
inline uint64_t reach(const at::TensorBase& tensor, const Traits& traits, size_t argument,
                      c10::ArrayRef<const c10::IValue> inputs) {
  uint64_t bytes = tensor.itemsize();
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) != 0 || tensor.size(axis) == 0) bytes *= tensor.size(axis);
  }
  const Kind kind = traits.kind;
  if ((kind == Kind::kMultiplies || kind == Kind::kRoutes) && tensor.dim() >= 2) {
    const int64_t matrices = kind == Kind::kRoutes && tensor.dim() == 3 ? tensor.size(0) : 1;
    return mh_pager_reach(MH_ACCESS_PRODUCT, bytes, rows_against(tensor, inputs), matrices);
  }
  if (kind == Kind::kLooksUp && argument == 0)
    return mh_pager_reach(MH_ACCESS_PARTIAL, bytes, 0, 1);
  // A borrower's kernel may well be a product.
  const bool repeats = kind == Kind::kReadsRepeatedly || traits.borrower();
  return mh_pager_reach(repeats ? MH_ACCESS_REPEATED : MH_ACCESS_ONCE, bytes, 0, 1);
}

// And its `flags`.
inline uint32_t write_flags(const Traits& traits, size_t argument) {
  if (traits.declares_write(argument)) return MH_USE_WRITTEN;
  return traits.may_write(argument) ? MH_USE_MAY_BE_WRITTEN : 0;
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

}  // namespace metalheap::operators
