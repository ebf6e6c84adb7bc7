// What each operator does with its tensors. The host and CUDA share this table.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "observer.h"

namespace metalheap::operators {

enum class Kind {
  kUnlisted,
  // It touches no data itself. If it needs a copy, it asks another operator.
  kView,
  kReadsOnce,
  // It takes a few rows of its first argument.
  kLooksUp,
  // It reads each matrix once for every few rows of the other.
  kMultiplies,
  // The same, but each row needs only one of a stack of matrices.
  kRoutes,
  kReadsRepeatedly,
};

// These write only what their schemas declare, which tests/operators checks for every overload. Any
// other, such as batch norm, is taken to write all of its arguments. A name stands for its forms in
// place and over lists too.
inline constexpr std::pair<Kind, std::string_view> kTable[] = {
    {Kind::kView,
     " _conj _reshape_alias _unsafe_view alias as_strided broadcast_to chunk contiguous"
     " detach diagonal empty_like expand expand_as flatten full_like imag is_same_size lift_fresh"
     " mT movedim narrow new_empty new_empty_strided new_full new_ones new_zeros numpy_T ones_like"
     " permute rand_like randn_like ravel real reshape reshape_as resolve_conj resolve_neg"
     " result_type select slice split split_with_sizes squeeze swapaxes t to transpose type_as"
     " unbind unflatten unfold unsqueeze view view_as view_as_complex view_as_real zeros_like "},
    {Kind::kReadsOnce,
     " _to_copy add addcdiv addcmul addmv cat clone copy div dropout equal exp gelu group_norm"
     " layer_norm lerp linalg_vector_norm log_softmax masked_fill mean mul mv"
     " native_layer_norm_backward neg norm pow relu rms_norm rsqrt sigmoid silu softmax sqrt stack"
     " sub sum tanh where "},
    {Kind::kLooksUp, " embedding embedding_bag gather index index_copy index_put index_select item "},
    {Kind::kMultiplies, " _scaled_mm addmm linear matmul mm "},
    {Kind::kRoutes, " _grouped_mm _scaled_grouped_mm "},
    {Kind::kReadsRepeatedly,
     " _native_multi_head_attention _transformer_encoder_layer_fwd baddbmm bmm conv1d conv2d"
     " conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution convolution_backward"
     " einsum scaled_dot_product_attention "},
};

struct Traits {
  uint32_t name = 0;
  Kind kind = Kind::kUnlisted;
  std::vector<bool> declared_writes;  // By argument.
  // It writes all of the memory that it asks for.
  bool fills = false;
  // Not empty if it may use an address after it has returned, or hide a tensor inside another.
  std::string pin_reason;

  bool declares_write(size_t argument) const {
    return argument < declared_writes.size() && declared_writes[argument];
  }
};

inline bool is_one_of(std::string_view word, std::string_view words) {
  return words.find(" " + std::string(word) + " ") != words.npos;
}

inline Traits traits_of(const c10::FunctionSchema& schema) {
  Traits traits;
  traits.name = static_cast<uint32_t>(std::hash<std::string>()(schema.name()));
  for (const c10::Argument& argument : schema.arguments()) {
    traits.declared_writes.push_back(argument.alias_info() && argument.alias_info()->isWrite());
  }
  std::string_view name = schema.name();
  const auto strip = [&name](std::string_view prefix) {
    if (!name.starts_with(prefix)) return false;
    name.remove_prefix(prefix.size());
    return true;
  };
  const auto has = [&name](std::string_view word) { return name.find(word) != name.npos; };
  if (!strip("aten::") || has("sparse") || has("nested") || has("dropout_state") ||
      is_one_of(name, " record_stream _lazy_clone _cudnn_rnn_flatten_weight ")) {
    traits.pin_reason = "used by " + schema.name();
    return traits;
  }
  traits.fills = !has("empty") && !has("resize") && name != "set_";

  strip("_foreach_");
  if (name.ends_with('_')) name.remove_suffix(1);
  for (const auto& [kind, names] : kTable) {
    if (is_one_of(name, names)) traits.kind = kind;
  }
  if (traits.kind == Kind::kView && std::ranges::any_of(schema.arguments(), &c10::Argument::is_out)) {
    traits.kind = Kind::kReadsOnce;
  }
  return traits;
}

inline const Traits& traits_of(const observer::Operator& call) {
  static auto& mutex = *new ForkSafeMutex;
  static auto& known = *new std::unordered_map<const c10::FunctionSchema*, Traits>;
  const c10::FunctionSchema& schema = call.schema();
  const std::lock_guard lock(mutex);
  const auto found = known.find(&schema);
  return found != known.end() ? found->second : known[&schema] = traits_of(schema);
}

}  // namespace metalheap::operators
