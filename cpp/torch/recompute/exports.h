// The entry points that python/metalheap/_torch/recompute.py calls. Include it once. Each that
// returns text returns null, or why a missing tensor could not be brought back.
#pragma once

#include "../common/failure.h"
#include "listener.h"

namespace metalheap::recompute {

METALHEAP_EXPORT const char* metalheap_set_recompute(bool is_wanted, bool is_checked) {
  return failure_of([&] { Listener::enable(is_wanted, is_checked); });
}

METALHEAP_EXPORT const char* metalheap_pause_recomputing() { return failure_of(Listener::pause); }

METALHEAP_EXPORT void metalheap_resume_recomputing() { Listener::resume(); }

}  // namespace metalheap::recompute
