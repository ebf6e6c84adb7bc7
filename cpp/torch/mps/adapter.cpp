// The MPS adapter's entry points, which python/metalheap/_torch/mps.py calls under its lock.
// Plain C++, so that it can be cross-compiled for macOS and run on Linux.
#include <string>

#include "../recompute/alone.h"
#include "allocator.h"

using metalheap::mps::state;

METALHEAP_EXPORT void metalheap_mps_detach() noexcept {
  if (state) state->deactivate();
}

// Returns null, or why the swap failed. `heap` is the same on every call.
METALHEAP_EXPORT const char* metalheap_mps_attach(mh_allocator* heap,
                                                  pthread_t main_thread) noexcept {
  return metalheap::failure_of([&] {
    if (!state) state = new metalheap::mps::State(heap, metalheap::mps::Interrupt(main_thread));
    state->activate<metalheap::mps::Allocator>();
  });
}

// Once, when attached. False if torch's tensors cannot be followed.
METALHEAP_EXPORT bool metalheap_follow_tensors(mh_allocator* heap) noexcept {
  metalheap::recompute::Backend backend{
      c10::kMPS, {heap}, metalheap::mps::Allocator().raw_deleter()};
  backend.is_on_default_stream = [](c10::Device) {
    return metalheap::mps::id_of(at::mps::getCurrentMPSStream()) == 0;
  };
  backend.can_run = [] { return state->queue.can_wait(); };
  return metalheap::recompute::follow_tensors(std::move(backend));
}

METALHEAP_EXPORT bool metalheap_mps_commits_early() noexcept {
  return state->can_bring_commits_forward();
}

// For `metalheap doctor`.
METALHEAP_EXPORT void metalheap_mps_rehearse_failure() noexcept {
  metalheap::mps::fields::rehearse_failure(state->queue.streams.current());
}
