// Recognises code that finds out what fits by running out of memory, which paging would defeat.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "blocks.h"

namespace metalheap::cuda {

// Smaller workspaces may page, so that cuDNN still has a plan left on a full GPU.
constexpr size_t kHugeWorkspace = 256 << 20;

// Python's answer to whether a batch-size finder is running. It takes Python's lock.
inline std::atomic<bool (*)()> is_finder_running = nullptr;

// torch asks for a workspace like any other block, so only the stack tells: a convolution is
// running, and has not come by way of a function that makes a tensor.
inline bool is_asked_for_workspace() {
  std::array<void*, 48> frames;
  const size_t count = backtrace(frames.data(), frames.size());
  for (void* frame : std::span(frames).first(count)) {
    Dl_info function;
    if (!dladdr(frame, &function) || !function.dli_sname) continue;
    const auto has = [name = std::string_view(function.dli_sname)](const char* word) {
      return name.find(word) != name.npos;
    };
    if (has("empty") || has("resize")) return false;
    if (has("convolution")) return true;
  }
  return false;
}

// Under a lower limit it is not refused, since cuDNN's next plan would give other bits than stock.
inline bool exceeds_card(mh_allocator* heap, size_t size) {
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  const mh_stats now = read(mh_peek_stats, heap);
  return now.live + size > free + now.held - now.spilled;
}

// An mh_paging_callback, whose context is the heap.
inline int32_t refuses_paging(void* heap, size_t size) {
  if (size >= kHugeWorkspace && exceeds_card(static_cast<mh_allocator*>(heap), size) &&
      is_asked_for_workspace()) {
    return true;
  }
  const auto ask = is_finder_running.load();
  return ask && ask();
}

}  // namespace metalheap::cuda
