// What each operator does with its tensors, from its schema and its name.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "observer.h"

namespace metalheap::foresight {

struct Habits {
  uint32_t name = 0;
  std::vector<bool> declared_writes;  // By argument.
  // It touches no data itself. If it needs a copy, it asks another operator.
  bool only_views = false;
  // It takes a few rows of its first argument.
  bool glimpses_first = false;
  // It reads each matrix once for every few rows of the other.
  bool multiplies = false;
  // The same, but each row needs only one of a stack of matrices.
  bool routes = false;
  // It reads its arguments many times over.
  bool rereads = false;
  // It writes only what its schema declares. Batch norm, for one, writes more.
  bool is_candid = false;
  // It writes all of the memory that it asks for.
  bool fills = false;
  // It may use an address after it has returned, or hide a tensor inside another.
  bool is_wild = false;

  bool declares_write(size_t argument) const {
    return argument < declared_writes.size() && declared_writes[argument];
  }
};

inline bool is_one_of(std::string_view word, std::string_view words) {
  return words.find(" " + std::string(word) + " ") != words.npos;
}

inline Habits study(const c10::FunctionSchema& schema) {
  Habits habits;
  habits.name = static_cast<uint32_t>(std::hash<std::string>()(schema.name()));
  for (const c10::Argument& argument : schema.arguments()) {
    habits.declared_writes.push_back(argument.alias_info() && argument.alias_info()->isWrite());
  }
  std::string_view name = schema.name();
  const auto strip = [&name](std::string_view prefix) {
    if (!name.starts_with(prefix)) return false;
    name.remove_prefix(prefix.size());
    return true;
  };
  const auto has = [&name](std::string_view word) { return name.find(word) != name.npos; };
  habits.is_wild = !strip("aten::") || has("sparse") || has("nested") || has("dropout_state") ||
                   is_one_of(name, " record_stream _lazy_clone _cudnn_rnn_flatten_weight ");
  if (habits.is_wild) return habits;
  habits.fills = !has("empty") && !has("resize") && name != "set_";

  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  };
  const bool writes = std::ranges::count(habits.declared_writes, true) > 0;
  habits.only_views = is_one_of(name, " _unsafe_view unsqueeze_ squeeze_ t_ transpose_ detach_ ") ||
                      (!writes && (std::ranges::any_of(schema.returns(), is_view) ||
                                   name.ends_with("_like") || name.starts_with("new_") ||
                                   is_one_of(name, " type_as result_type is_same_size ")));
  strip("_foreach_");
  if (name.ends_with('_')) name.remove_suffix(1);
  habits.glimpses_first = is_one_of(
      name, " embedding embedding_bag gather index index_select index_put index_copy item ");
  habits.routes = is_one_of(name, " _grouped_mm _scaled_grouped_mm ");
  habits.multiplies = habits.routes || is_one_of(name, " linear matmul mm addmm _scaled_mm ");
  habits.rereads =
      is_one_of(name,
                " bmm baddbmm einsum conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
                "conv_transpose3d convolution convolution_backward scaled_dot_product_attention "
                "_native_multi_head_attention _transformer_encoder_layer_fwd ");
  habits.is_candid =
      habits.glimpses_first || habits.multiplies || habits.rereads ||
      is_one_of(name,
                " _to_copy copy clone cat stack mv addmv add sub mul div neg pow sqrt rsqrt exp "
                "lerp addcmul addcdiv where masked_fill equal sum mean norm linalg_vector_norm "
                "relu gelu silu tanh sigmoid softmax log_softmax dropout layer_norm rms_norm "
                "group_norm native_layer_norm_backward ");
  return habits;
}

inline const Habits& habits_of(const observer::Operator& call) {
  static auto& mutex = *new ForkSafeMutex;
  static auto& known = *new std::unordered_map<const c10::FunctionSchema*, Habits>;
  const c10::FunctionSchema& schema = call.schema();
  const std::lock_guard lock(mutex);
  const auto found = known.find(&schema);
  return found != known.end() ? found->second : known[&schema] = study(schema);
}

}  // namespace metalheap::foresight
