// A few of torch's operators on bytes, as work for the stand-in driver, so that its real dispatcher
// can run a program. Like torch's own, they take their pointers and then may allocate.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "c10_cuda.h"

namespace kernels {

inline CUdeviceptr device_pointer(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

inline at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType>,
                        std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                        std::optional<at::MemoryFormat>) {
  const c10::DispatchKeySet keys(c10::DispatchKey::CUDA);
  return at::detail::empty_generic(size, caching::get(), keys, at::kByte, std::nullopt);
}

inline at::Tensor& fill(at::Tensor& self, const at::Scalar& byte) {
  cuMemsetD8Async(device_pointer(self.mutable_data_ptr()), byte.toByte(), self.numel(),
                  current_stream);
  return self;
}

inline at::Tensor& copy(at::Tensor& self, const at::Tensor& source, bool) {
  const CUdeviceptr from = device_pointer(source.const_data_ptr());
  const CUdeviceptr to = device_pointer(self.mutable_data_ptr());
  const c10::DataPtr workspace = caching::get()->allocate(self.numel());
  cuMemcpyDtoDAsync(device_pointer(workspace.get()), from, self.numel(), current_stream);
  cuMemcpyDtoDAsync(to, device_pointer(workspace.get()), self.numel(), current_stream);
  return self;
}

// As batch norm does, it writes to an argument that its schema calls constant.
inline at::Tensor write_in_secret(const at::Tensor& self, int64_t byte) {
  cuMemsetD8Async(device_pointer(self.const_data_ptr()), byte, self.numel(), current_stream);
  return {};
}

// As a foreach kernel does, it writes through a const pointer.
inline at::Tensor& overwrite(at::Tensor& self, const at::Tensor& source, const at::Scalar&) {
  cuMemcpyDtoDAsync(device_pointer(self.const_data_ptr()), device_pointer(source.const_data_ptr()),
                    self.numel(), current_stream);
  return self;
}

inline void record_stream(at::Tensor& self, at::Stream stream) {
  caching::recordStream(self.storage().data_ptr(), c10::cuda::CUDAStream(stream));
}

inline const at::Tensor& grow(const at::Tensor& self, at::IntArrayRef size,
                              std::optional<at::MemoryFormat>) {
  c10::StorageImpl& storage = *self.storage().unsafeGetStorageImpl();
  c10::DataPtr larger = caching::get()->allocate(size[0]);
  cuMemcpyDtoDAsync(device_pointer(larger.get()), device_pointer(storage.data()), storage.nbytes(),
                    current_stream);
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(size[0]);
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  return self;
}

inline int64_t keep_address(const at::Tensor& self) {
  return static_cast<int64_t>(device_pointer(self.const_data_ptr()));
}

}  // namespace kernels

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", kernels::empty);
  library.impl("fill_.Scalar", kernels::fill);
  library.impl("copy_", kernels::copy);
  library.impl("add_.Tensor", kernels::overwrite);
  library.impl("round.decimals", kernels::write_in_secret);
  library.impl("record_stream", kernels::record_stream);
  library.impl("resize_", kernels::grow);
}

TORCH_LIBRARY(custom, library) { library.def("keep_address", kernels::keep_address); }
