// The GPUs, as paging and recomputation see them.
#pragma once

#include "../paging/accesses.h"
#include "../patches/tensor_access.h"
#include "gpus.h"

namespace metalheap::cuda {

inline void free_block(void* address);

class Backend final : public paging::Backend {
 public:
  // Once. False if torch's tensors cannot be followed.
  static bool start(Gpus& gpus, std::vector<mh_allocator*> heaps) {
    instance_ = new Backend(gpus);
    paging::Listener::start(*instance_);
    recompute::Backend replaying{c10::kCUDA, std::move(heaps), &free_block,
                                 &paging::Listener::swap};
    replaying.is_on_default_stream = [](c10::Device device) {
      return c10::cuda::getCurrentCUDAStream(device.index()).id() == 0;
    };
    replaying.copy = &copy;
    if (recompute::Listener::start(std::move(replaying)) &&
        patches::TensorAccess::install(c10::kCUDA, &note_access)) {
      return true;
    }
    for (c10::DeviceIndex device = 0; device < gpus.count(); ++device) {
      mh_declare_stream(gpus.heap(device), MH_EVERY_STREAM);
    }
    return false;
  }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex count() const override { return gpus_.count(); }
  mh_allocator* heap(c10::DeviceIndex device) override { return gpus_.heap(device); }
  c10::DeleterFnPtr deleter() const override { return &free_block; }

  mh_stream current_stream(c10::DeviceIndex device) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    gpus_.streams(device).note(stream);
    return name_of(stream);
  }

  bool is_capturing(c10::DeviceIndex device) override {
    const auto stream = reinterpret_cast<cudaStream_t>(current_stream(device));
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return stream && (cudaStreamIsCapturing(stream, &status) != cudaSuccess || status);
  }

  void note_move(void* from, void* to, c10::DeviceIndex device) override {
    gpus_.note_move(from, to, device);
  }

 private:
  explicit Backend(Gpus& gpus) : gpus_(gpus) {}

  // Most recipes take a bias or the like, and an operator would take several times as long.
  static c10::Storage copy(const c10::Storage& source) {
    if (source.device().index() != c10::cuda::current_device()) return recompute::copy_of(source);
    c10::Storage target(c10::Storage::use_byte_size_t(), source.nbytes(),
                        c10::GetAllocator(c10::kCUDA));
    C10_CUDA_CHECK(cudaMemcpyAsync(target.mutable_data(), source.data(), source.nbytes(),
                                   cudaMemcpyDeviceToDevice, nullptr));
    return target;
  }

  static void note_access(c10::StorageImpl& storage, const void* site) {
    const bool is_ours = storage._mutable_data_ptr_no_checks().get_deleter() == &free_block;
    if (!is_ours && !recompute::is_large(storage)) return;
    if (paging::Listener::storages().is_orphan()) return paging::note_access({storage, site});
    const c10::DeviceIndex device = storage.device().index();
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    // A stream that only reads and writes tensors asks for no memory, so only this shows it.
    if (is_ours) instance_->gpus_.streams(device).note(stream);
    paging::note_access({storage, site, stream.id() == 0});
  }

  static inline Backend* instance_ = nullptr;
  Gpus& gpus_;
};

}  // namespace metalheap::cuda
