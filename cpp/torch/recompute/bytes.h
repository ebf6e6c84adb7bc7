// Copying, summing and comparing a storage's bytes by torch's own operators, on any device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace metalheap::recompute {

// While there is one, this thread's operators go straight to their kernels, whatever modes the
// program has set, and the recorder does not hear them.
class OwnOperators {
 public:
  OwnOperators() : was_running_(std::exchange(is_running_, true)) {}
  ~OwnOperators() { is_running_ = was_running_; }

  static bool are_running() { return is_running_; }

 private:
  static constexpr c10::DispatchKeySet kSkipped =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
      c10::python_ks;
  static inline thread_local bool is_running_ = false;

  const bool was_running_;
  // This also turns grad mode on, as it was when they were recorded.
  const c10::InferenceMode not_inference_{false};
  const c10::impl::ForceDispatchKeyGuard keys_{c10::default_included_set - kSkipped, kSkipped};
};

inline at::Tensor tensor_over(c10::Storage storage, c10::ScalarType type) {
  const auto key = c10::computeDispatchKey(type, c10::kStrided, storage.device());
  const int64_t count = storage.nbytes() / c10::elementSize(type);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  return tensor;
}

inline c10::Storage copy_of(const c10::Storage& storage) {
  const OwnOperators own;
  return tensor_over(storage, at::kByte).clone().storage();
}

inline bool are_equal(const at::Tensor& first, const at::Tensor& second) {
  const OwnOperators own;
  return first.equal(second);
}

// Sums of words, which are exact in any order.
inline at::Tensor checksum_of(const c10::Storage& storage) {
  // A prime, so that rows of the usual widths do not line up.
  constexpr int64_t kSums = 1021;
  const OwnOperators own;
  const at::ScalarType type = storage.nbytes() % 4 == 0 ? at::kInt : at::kByte;
  const at::Tensor words = tensor_over(storage, type);
  const int64_t rest = words.numel() % kSums, whole = words.numel() - rest;
  at::Tensor sums = words.narrow(0, 0, whole).view({-1, kSums}).sum({0}, false, type);
  sums.narrow(0, 0, rest).add_(words.narrow(0, whole, rest));
  return sums;
}

}  // namespace metalheap::recompute
