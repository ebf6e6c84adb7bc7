// torch's global settings that can change an operator's bits.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/DefaultDtype.h>

#include <array>

namespace metalheap::recompute {

// python/metalheap/_torch/patches/setters.py has all brought back before one of these changes. This
// is the check that none changed in another way.
using Settings = std::array<int, 13>;

inline Settings current_settings(c10::DeviceType type) {
  const at::Context& context = at::globalContext();
  const bool is_cpu = type == c10::kCPU;
  const auto backend = is_cpu ? at::Float32Backend::MKLDNN : at::Float32Backend::CUDA;
  return {is_cpu ? at::get_num_threads() : 0,
          static_cast<int>(c10::get_default_dtype_as_scalartype()),
          static_cast<int>(context.float32Precision(backend, at::Float32Op::MATMUL)),
          static_cast<int>(context.float32Precision(backend, at::Float32Op::CONV)),
          static_cast<int>(context.allowFP16ReductionCuBLAS()),
          static_cast<int>(context.allowBF16ReductionCuBLAS()),
          context.allowFP16AccumulationCuBLAS(),
          context.deterministicAlgorithms(),
          context.deterministicCuDNN(),
          context.benchmarkCuDNN(),
          context.userEnabledCuDNN(),
          context.userEnabledMkldnn(),
          context.userEnabledNNPACK()};
}

}  // namespace metalheap::recompute
