// A command buffer that fails leaves its outputs unwritten, and only its status says so. torch
// reads every status only from 2.16. But each version raises what it finds in the stream's error
// buffer whenever it has waited for the GPU, so a failure is posted there, and raised once.
#pragma once

#include <c10/metal/error.h>

#include <cstdio>
#include <string_view>

#include "streams.h"

namespace metalheap::mps {

// Libraries match these words, to retry with a smaller batch.
inline constexpr char kOutOfMemory[] = "MPS backend out of memory";

inline constexpr bool kTorchReadsEveryStatus = TORCH_VERSION_MINOR >= 16;

inline void post_failure(MPSStream* stream, intptr_t code) {
  auto& errors =
      *static_cast<c10::metal::ErrorMessages*>(metal::contents(stream->getErrorBuffer()));
  // torch reads only the first.
  if (__atomic_load_n(&errors.count, __ATOMIC_ACQUIRE) > 0) return;
  auto& first = errors.msg[0];
  first = {"metalheap", "post_failure", "", 0};
  constexpr char kLoss[] = "Tensors written since the last synchronize may hold wrong values";
  if (code == metal::kErrorOutOfMemory) {
    std::snprintf(first.message, sizeof(first.message),
                  "%s (a command buffer used more than Metal can keep in RAM, and did not run). %s",
                  kOutOfMemory, kLoss);
  } else {
    std::snprintf(first.message, sizeof(first.message),
                  "an MPS command buffer failed with MTLCommandBufferError %ld. %s",
                  static_cast<long>(code), kLoss);
  }
  __atomic_add_fetch(&errors.count, 1, __ATOMIC_RELEASE);
}

// On the stream's queue. Throws the GPU's error, if there was one.
inline void commit_and_wait(MPSStream* stream) {
  try {
    stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT);
  } catch (const c10::AcceleratorError& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, !std::string_view(error.msg()).starts_with(kOutOfMemory),
                     error.msg());
    throw;
  }
}

}  // namespace metalheap::mps
