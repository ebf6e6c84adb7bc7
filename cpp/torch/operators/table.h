// What each operator does with its tensors. The host and CUDA share this table.
#pragma once

#include <algorithm>
#include <bitset>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "../common/lookaside.h"
#include "borrowers.h"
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
// other is taken to write all of its arguments. A name stands for its forms in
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
     " _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _fused_rms_norm _log_softmax"
     " _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data abs avg_pool2d"
     " avg_pool2d_backward bernoulli clamp clamp_min constant_pad_nd cos elu elu_backward erf"
     " gelu_backward hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu"
     " leaky_relu_backward log max_pool2d_with_indices max_pool2d_with_indices_backward mish"
     " native_dropout native_dropout_backward native_group_norm native_group_norm_backward"
     " native_layer_norm nll_loss_backward nll_loss_forward reflection_pad2d repeat roll rsub"
     " sigmoid_backward silu_backward sin softplus tanh_backward threshold_backward"
     " upsample_bilinear2d upsample_nearest2d"
     " _to_copy add addcdiv addcmul addmv cat clone copy div dropout equal exp gelu group_norm"
     " layer_norm lerp linalg_vector_norm log_softmax masked_fill mean mul mv"
     " native_layer_norm_backward neg norm pow relu rms_norm rsqrt sigmoid silu softmax sqrt stack"
     " sub sum tanh where "},
    {Kind::kLooksUp,
     " embedding embedding_bag gather index index_copy index_put index_select item "},
    {Kind::kMultiplies, " _scaled_mm addmm linear matmul mm "},
    {Kind::kRoutes, " _grouped_mm _scaled_grouped_mm "},
    {Kind::kReadsRepeatedly,
     " _native_multi_head_attention _transformer_encoder_layer_fwd baddbmm bmm conv1d conv2d"
     " conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution convolution_backward"
     " einsum scaled_dot_product_attention"
     " _scaled_dot_product_cudnn_attention _scaled_dot_product_cudnn_attention_backward"
     " _scaled_dot_product_efficient_attention _scaled_dot_product_efficient_attention_backward"
     " _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_backward"
     " _scaled_dot_product_flash_attention_for_cpu"
     " _scaled_dot_product_flash_attention_for_cpu_backward "},
};

// Given the same arguments and settings, these give the same bits, which tests/operators checks for
// every overload. recompute/recipe.h has the conditions on some.
inline constexpr std::string_view kRepeatable =
    " _adaptive_avg_pool2d _fused_rms_norm _log_softmax _safe_softmax"
    " _scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention"
    " _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu _softmax"
    " _to_copy abs add addcmul addmm avg_pool2d baddbmm bernoulli bmm cat clamp clamp_min clone"
    " constant_pad_nd convolution cos cudnn_batch_norm div elu embedding erf exp gelu hardswish"
    " hardtanh index_select leaky_relu linear log masked_fill max_pool2d_with_indices mean mish mm"
    " mul native_batch_norm native_group_norm native_layer_norm neg pow reflection_pad2d relu "
    "repeat"
    " roll rsqrt rsub sigmoid silu sin softplus sqrt sub sum tanh upsample_bilinear2d"
    " upsample_nearest2d where ";

// All that these write is their running statistics, which no schema declares. The same test checks
// it.
inline constexpr std::string_view kBatchNorms =
    " cudnn_batch_norm cudnn_batch_norm_backward native_batch_norm native_batch_norm_backward ";

struct Traits {
  uint32_t name = 0;
  Kind kind = Kind::kUnlisted;
  bool repeats = false;
  // By argument.
  std::bitset<64> declared_writes, possible_writes = ~0ull;
  // It writes all of the memory that it asks for.
  bool fills = false;
  // Null in aten.
  const Namespace* library = nullptr;
  // Empty if it is one of aten's, and neither keeps an address nor hides a tensor inside another.
  std::string suspicion;

  const Borrower* borrower() const { return library ? library->borrower() : nullptr; }

  // Why its tensors must stay, unless it is a loan. Null if they need not.
  const char* pin_reason() const {
    if (library && library->pin_reason()) return library->pin_reason();
    return suspicion.empty() ? nullptr : suspicion.c_str();
  }

  bool declares_write(size_t argument) const {
    return argument < declared_writes.size() && declared_writes[argument];
  }

  bool may_write(size_t argument) const {
    if (argument >= possible_writes.size()) return true;
    const Borrower* const known = borrower();
    return (known && known->keeps_to_schemas ? declared_writes : possible_writes)[argument];
  }
};

inline bool is_one_of(std::string_view word, std::string_view words) {
  return words.find(" " + std::string(word) + " ") != words.npos;
}

inline Traits traits_of(const c10::FunctionSchema& schema) {
  Traits traits;
  traits.name = static_cast<uint32_t>(std::hash<std::string>()(schema.name()));
  const std::vector<c10::Argument>& arguments = schema.arguments();
  const size_t count = std::min(arguments.size(), traits.declared_writes.size());
  for (size_t index = 0; index < count; ++index) {
    const c10::AliasInfo* alias = arguments[index].alias_info();
    traits.declared_writes[index] = alias && alias->isWrite();
  }
  std::string_view name = schema.name();
  const auto strip = [&name](std::string_view prefix) {
    if (!name.starts_with(prefix)) return false;
    name.remove_prefix(prefix.size());
    return true;
  };
  const auto has = [&name](std::string_view word) { return name.find(word) != name.npos; };
  // An optimiser's step names itself to the profiler, which takes no tensor.
  if (!strip("aten::") && !strip("profiler::"))
    traits.library = &Namespace::named(std::string(name, 0, name.find("::")));
  if (traits.library || has("sparse") || has("nested") || has("dropout_state") ||
      is_one_of(name, " record_stream _lazy_clone _cudnn_rnn_flatten_weight ")) {
    traits.suspicion = "used by " + schema.name();
    return traits;
  }
  traits.fills = !has("empty") && !has("resize") && name != "set_";

  // The tests cannot call these rare overloads, so the table does not speak for them.
  const auto is_overload = [&](const char* word) {
    return schema.overload_name().find(word) != std::string::npos;
  };
  if (is_overload("name") || is_overload("quantized") || is_overload("dtype_out") ||
      (name == "cudnn_batch_norm" && is_overload("out"))) {
    return traits;
  }
  const bool is_over_lists = strip("_foreach_");
  if (name.ends_with('_')) name.remove_suffix(1);
  for (const auto& [kind, names] : kTable) {
    if (is_one_of(name, names)) traits.kind = kind;
  }
  const bool is_batch_norm = is_one_of(name, kBatchNorms);
  const bool has_out = std::ranges::any_of(arguments, &c10::Argument::is_out);
  if (is_batch_norm || (traits.kind == Kind::kView && has_out)) traits.kind = Kind::kReadsOnce;
  traits.repeats = is_one_of(name, kRepeatable) && !is_over_lists && !has_out;
  for (size_t index = 0; index < count; ++index) {
    traits.possible_writes[index] =
        traits.kind == Kind::kUnlisted || traits.declares_write(index) ||
        (is_batch_norm && arguments[index].name().starts_with("running_"));
  }
  return traits;
}

// For each operator, a `Record` that is made once from its schema, and lasts for ever.
template <typename Record, typename Make>
const Record& record_of(const observer::Operator& call, const Make& make) {
  using Entry = std::pair<const char*, Record>;
  static auto& recent = *new Lookaside<Entry, 11>;
  const char* const name = call.name();
  const auto key = reinterpret_cast<uintptr_t>(name);
  if (const Entry* entry =
          recent.find(key, [name](const Entry& each) { return each.first == name; })) {
    return entry->second;
  }
  static auto& mutex = *new ForkSafeMutex;
  static auto& known = *new std::unordered_map<const c10::FunctionSchema*, Entry>;
  const c10::FunctionSchema& schema = call.schema();
  std::unique_lock lock(mutex);
  auto found = known.find(&schema);
  if (found == known.end()) {
    lock.unlock();
    Entry entry(name, make(schema));
    lock.lock();
    found = known.emplace(&schema, std::move(entry)).first;
  }
  // Any other may be removed, and its name's address used again.
  if (schema.name().starts_with("aten::")) recent.put(key, found->second);
  return found->second.second;
}

inline const Traits& traits_of(const observer::Operator& call) {
  return record_of<Traits>(call,
                           [](const c10::FunctionSchema& schema) { return traits_of(schema); });
}

}  // namespace metalheap::operators
