// Just enough of an MPS backend for Linux torch to compute on "mps" tensors. Like the real one, it
// takes all memory from getIMPSAllocator(). Fills, copies and joins of bytes are queued, and the
// CPU does the rest.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>
#include <ATen/mps/MPSAllocatorInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "gpu.h"

namespace {

using at::Tensor;
using at::mps::getCurrentMPSStream;
using at::mps::getIMPSAllocator;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::MPS);

struct MPSHooks : at::MPSHooksInterface {
  explicit MPSHooks(at::MPSHooksArgs = {}) {}
  void init() const override {}
  bool hasMPS() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    static const at::Generator generator = at::detail::createCPUGenerator();
    return generator;
  }
  void deviceSynchronize() const override { wait_for_every_stream(); }
  void emptyCache() const override { getIMPSAllocator()->emptyCache(); }
  size_t getCurrentAllocatedMemory() const override {
    return getIMPSAllocator()->getCurrentAllocatedMemory();
  }
  size_t getDriverAllocatedMemory() const override {
    return getIMPSAllocator()->getDriverAllocatedMemory();
  }
  size_t getRecommendedMaxMemory() const override {
    return getIMPSAllocator()->getRecommendedMaxMemory();
  }
  void setMemoryFraction(double ratio) const override {
    getIMPSAllocator()->setHighWatermarkRatio(ratio);
  }
};

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::MPS> {
  c10::Device getDevice() const override { return {c10::DeviceType::MPS, 0}; }
  c10::Device exchangeDevice(c10::Device) const override { return getDevice(); }
  c10::Stream getStream(c10::Device) const noexcept override {
    return getCurrentMPSStream()->unwrap();
  }
  c10::Stream getNewStream(c10::Device, int) const override {
    return at::mps::getStreamFromPool()->unwrap();
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    const c10::Stream previous = getStream(getDevice());
    at::mps::setCurrentMPSStream(at::mps::getStreamByID(stream.id()));
    return previous;
  }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void synchronizeDevice(c10::DeviceIndex) const override { wait_for_every_stream(); }
  void block(void*, const c10::Stream&) const override {}
};

size_t byte_offset(const Tensor& tensor) { return tensor.storage_offset() * tensor.itemsize(); }

// The same bytes as a CPU tensor, once the GPU has finished with them.
Tensor on_cpu(const Tensor& tensor) {
  if (!tensor.is_mps()) return tensor;
  wait_for(getCurrentMPSStream());
  char* bytes = mh_stand_in_contents(tensor.storage().data()) + byte_offset(tensor);
  return at::from_blob(bytes, tensor.sizes(), tensor.strides(), tensor.dtype());
}

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>,
             std::optional<at::Device>, std::optional<bool>,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, getIMPSAllocator(), kKeys, c10::dtype_or_default(type),
                                   format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<at::ScalarType> type, std::optional<at::Layout>,
                     std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, getIMPSAllocator(), kKeys,
                                           c10::dtype_or_default(type));
}

Tensor& copy(Tensor& target, const Tensor& source, bool) {
  if (target.numel() == 0) return target;
  // torch's own copy, when it has a cast to do, waits outside the stream's queue.
  if (!target.is_mps() && target.dtype() != source.dtype()) {
    getCurrentMPSStream()->synchronize(at::mps::SyncType::COMMIT_AND_WAIT);
  }
  if (!target.is_mps() || !source.is_mps() || !target.is_contiguous() || !source.is_contiguous() ||
      target.dtype() != source.dtype() || target.sizes() != source.sizes()) {
    on_cpu(target).copy_(on_cpu(source));
    return target;
  }
  encode(getCurrentMPSStream(), at::mps::SyncType::NONE, [&](void* encoder) {
    mh_stand_in_copy(encoder, source.storage().data(), byte_offset(source), target.storage().data(),
                     byte_offset(target), target.nbytes());
  });
  return target;
}

Tensor& fill(Tensor& target, const at::Scalar& value) {
  if (target.numel() == 0) return target;
  if (target.dtype() != at::kByte || !target.is_contiguous()) {
    on_cpu(target).fill_(value);
    return target;
  }
  auto* stream = getCurrentMPSStream();
  on_queue(stream, [&] {
    mh_stand_in_fill(stream->commandEncoder(), target.storage().data(), byte_offset(target),
                     target.nbytes(), value.toByte(), false);
  });
  return target;
}

// Stands for the operators that are one MPSGraph, however many tensors they read.
Tensor join(const at::ITensorListRef& parts, int64_t) {
  int64_t size = 0;
  for (const Tensor& part : parts) {
    TORCH_CHECK(part.dtype() == at::kByte && part.dim() == 1, "the stand-in joins only bytes");
    size += part.numel();
  }
  const Tensor whole = parts.front().new_empty({size});
  encode(getCurrentMPSStream(), at::mps::SyncType::COMMIT_ADAPTIVE, [&](void* encoder) {
    size_t offset = 0;
    for (const Tensor& part : parts) {
      mh_stand_in_copy(encoder, part.storage().data(), byte_offset(part), whole.storage().data(),
                       offset, part.nbytes());
      offset += part.nbytes();
    }
  });
  return whole;
}

// The CPU fallback returns its results through this.
Tensor copy_and_resize(const Tensor& source, const Tensor& target) {
  if (target.sizes() != source.sizes()) target.set_data(target.new_empty(source.sizes()));
  return target.copy_(source);
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::native::cpu_fallback(op, stack);
}

const bool is_registered = (c10::SetAllocator(c10::DeviceType::MPS, getIMPSAllocator()), true);

// torch allows one accelerator. It keeps the first CUDA hooks that it finds, and has none just yet.
const bool has_cuda = at::detail::getCUDAHooks().isBuilt();

}  // namespace

namespace at {
REGISTER_MPS_HOOKS(MPSHooks);
C10_REGISTER_GUARD_IMPL(MPS, Guard)
}  // namespace at

TORCH_LIBRARY_IMPL(_, MPS, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fall_back>());
}

TORCH_LIBRARY_IMPL(aten, MPS, library) {
  library.impl("empty.memory_format", &empty);
  library.impl("empty_strided", &empty_strided);
  library.impl("cat", &join);
  library.impl("copy_", &copy);
  library.impl("fill_.Scalar", &fill);
  library.impl("_copy_from_and_resize", &copy_and_resize);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("view", &at::native::view);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
}
