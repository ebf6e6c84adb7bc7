// The driver's own calls, for sharing pages. torch does not link against it, so nor does this.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <cuda.h>
#include <dlfcn.h>

// cuda.h turns some names into versioned ones, which C10_STRINGIZE follows.
#define METALHEAP_DRIVER(name) \
  reinterpret_cast<decltype(&name)>(metalheap::cuda::driver_function(C10_STRINGIZE(name)))

namespace metalheap::cuda {

inline void* driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = dlsym(library, name);
  TORCH_CHECK(function, "metalheap: the NVIDIA driver has no ", name);
  return function;
}

inline void check_driver(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  METALHEAP_DRIVER(cuGetErrorString)(status, &cause);
  TORCH_CHECK(false, "metalheap: the CUDA driver could not ", action, ": ",
              cause ? cause : "unknown error", " (error ", int{status}, ")");
}

// Makes a GPU's primary context current until the result goes. It stays retained, as torch's does.
inline auto use_context(int ordinal) {
  CUdevice gpu;
  CUcontext context;
  check_driver(METALHEAP_DRIVER(cuDeviceGet)(&gpu, ordinal), "open the GPU");
  check_driver(METALHEAP_DRIVER(cuDevicePrimaryCtxRetain)(&context, gpu), "start the GPU");
  check_driver(METALHEAP_DRIVER(cuCtxPushCurrent)(context), "use the GPU");
  return c10::make_scope_exit([context]() mutable { METALHEAP_DRIVER(cuCtxPopCurrent)(&context); });
}

}  // namespace metalheap::cuda
