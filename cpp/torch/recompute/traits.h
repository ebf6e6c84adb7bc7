// What the dispatcher and the table say of an operator, on one type of device.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "../operators/tensors.h"

namespace metalheap::recompute {

struct Traits {
  const operators::Traits& table;
  // Only if it is in aten, where none is ever removed.
  std::optional<c10::OperatorHandle> handle = {};
  // It is made of other operators, which are recorded in its place.
  bool is_composite = false;
  // Under autocast it is heard twice, the second time with the arguments that its kernel gets.
  bool is_cast = false;
  // The argument that is usually a weight, the chance of dropout, and so on.
  std::optional<size_t> weight = {}, dropout = {}, transposed = {}, generator = {};
  enum class Product { kNone, kMatrices, kConvolution, kAttention } product = Product::kNone;
};

inline c10::DispatchKey autocast_key(c10::DeviceType type) {
  if (type == c10::kCPU) return c10::DispatchKey::AutocastCPU;
  return type == c10::kCUDA ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastMPS;
}

inline Traits traits_of(const c10::FunctionSchema& schema, const operators::Traits& table,
                        c10::DeviceType type) {
  Traits traits{table};
  if (!table.suspicion.empty()) return traits;
  traits.handle = c10::Dispatcher::singleton().findSchema(schema.operator_name());
  if (!traits.handle) return traits;
  const auto has_kernel = [&](c10::DispatchKey key) {
    return traits.handle->hasKernelForDispatchKey(key);
  };
  traits.is_composite = has_kernel(c10::DispatchKey::CompositeImplicitAutograd) &&
                        !has_kernel(c10::computeDispatchKey({}, c10::kStrided, c10::Device(type)));
  traits.is_cast = has_kernel(autocast_key(type));

  const auto place = [&](std::string_view name) -> std::optional<size_t> {
    return schema.argumentIndexWithName(name);
  };
  const std::string_view name = std::string_view(schema.name()).substr(sizeof "aten:");
  if (operators::is_one_of(name, " addmm baddbmm bmm linear mm ")) {
    traits.product = Traits::Product::kMatrices;
    traits.weight =
        name == "linear" ? place("weight") : place(name == "baddbmm" ? "batch2" : "mat2");
  } else if (name == "convolution") {
    traits.product = Traits::Product::kConvolution;
    traits.weight = place("weight");
  } else if (name.starts_with("_scaled_dot_product")) {
    traits.product = Traits::Product::kAttention;
  }
  traits.dropout = place("dropout_p");
  traits.transposed = place("transposed");
  traits.generator = place("generator");
  return traits;
}

inline const Traits& traits_of(const observer::Operator& call, c10::DeviceType type) {
  return operators::record_of<Traits>(call, [&](const c10::FunctionSchema& schema) {
    return traits_of(schema, operators::traits_of(call), type);
  });
}

}  // namespace metalheap::recompute
