// Makes each method of the singleton callable from tests, as torch.ops.stand_in.<name>.
// Buffers are passed by address.
#include <ATen/core/Tensor.h>
#include <ATen/mps/MPSAllocatorInterface.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "gpu.h"

namespace {

at::mps::IMPSAllocator& it() { return *at::mps::getIMPSAllocator(); }
void* pointer(int64_t address) { return reinterpret_cast<void*>(address); }
int64_t number(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

}  // namespace

TORCH_LIBRARY(stand_in, ops) {
  using Address = int64_t;
  ops.def("class_name", [] {
    auto& singleton = it();
    return c10::demangle(typeid(singleton).name());
  });
  ops.def("raw_allocate", [](int64_t size) { return number(it().raw_allocate(size)); });
  ops.def("raw_deallocate", [](Address buffer) { it().raw_deallocate(pointer(buffer)); });
  ops.def("scalar", [](int64_t value) {
    return number(it().allocScalarBufferWithValue(&value, sizeof(value)).release_context());
  });
  ops.def("copy_data", [](Address target, Address source, int64_t count) {
    it().copy_data(pointer(target), pointer(source), count);
  });
  ops.def("size", [](Address buffer) { return it().getUnalignedBufferSize(pointer(buffer)); });
  ops.def("id", [](Address buffer) { return int64_t{it().getBufferId(pointer(buffer))}; });
  ops.def("shape", [](Address buffer) { return it().getBufferShape(pointer(buffer)).vec(); });
  ops.def("set_shape", [](Address buffer, c10::IntArrayRef shape) {
    it().setBufferShape(pointer(buffer), shape);
  });
  ops.def("is_shared", [](Address buffer) { return it().isSharedBuffer(pointer(buffer)); });
  ops.def("shared_pointer", [](Address buffer) {
    const auto [contents, retain_count] = it().getSharedBufferPtr(pointer(buffer));
    return std::tuple{number(contents), int64_t{retain_count}};
  });
  ops.def("host_alias", [](const at::Tensor& tensor) -> at::Tensor {
    return at::empty({0}, tensor.dtype()).set_(it().getHostAliasStorage(tensor.storage()));
  });
  ops.def("record_stream", [](const at::Tensor& tensor) {
    it().recordStream(tensor.storage().data_ptr(), at::mps::getCurrentMPSStream()->unwrap());
  });
  // Two kernels as an extension might write them.
  ops.def("fill_by_address", [](const at::Tensor& tensor, int64_t value) {
    auto* stream = at::mps::getCurrentMPSStream();
    on_queue(stream, [&] {
      mh_stand_in_fill(stream->commandEncoder(), tensor.storage().data(), 0, 4, value, true);
    });
  });
  ops.def("make_with_encoder_held", [](int64_t size, int64_t value) {
    auto* stream = at::mps::getCurrentMPSStream();
    void* encoder = stream->commandEncoder();
    // So that a late use is reported, and is no use after free.
    mh_stand_in_retain(encoder);
    const auto tensor = at::empty({size}, at::device(at::kMPS).dtype(at::kByte));
    on_queue(stream,
             [&] { mh_stand_in_fill(encoder, tensor.storage().data(), 0, 4, value, false); });
    mh_stand_in_release(encoder);
    return tensor;
  });
  ops.def("record_event", [](Address buffer) { return it().recordEvents({pointer(buffer)}); });
  ops.def("wait_for_event", [](Address buffer) { return it().waitForEvents({pointer(buffer)}); });
  ops.def("free_inactive", [] { it().freeInactiveBuffers(); });
  ops.def("set_low_ratio", [](double ratio) { it().setLowWatermarkRatio(ratio); });
  ops.def("low_limit", [] { return int64_t(it().getLowWatermarkLimit()); });
  ops.def("high_limit", [] { return int64_t(it().getHighWatermarkLimit()); });
  ops.def("headroom", [] { return it().getLowWatermarkValue(); });
  ops.def("total", [] { return int64_t(it().getTotalAllocatedMemory()); });
  ops.def("format_size", [](int64_t size) { return it().formatSize(size); });
}
