// What passes between the observer, which knows torch, and the Python module, which knows Python's
// frames. One is compiled with the package and the other on first use, so this names neither.
#pragma once

#include "metalheap.h"

namespace metalheap {

// What torch is doing on this thread.
struct Activity {
  // The outermost operator, or the running node of the backward pass.
  const char* operator_name = "";
  // Whether the operator has added to the autograd graph.
  bool builds_graph = false;
  // Whether a pass is under way whose graph keeps blocks until the step ends.
  bool is_in_pass = false;
  bool is_backward = false;
  bool accumulates_gradient = false;
  // In the backward pass: the owner of what made the running node, or 0.
  mh_owner forward = 0;
  // And the Python frame that was running when the node began.
  const void* outer_frame = nullptr;
};

// Any thread may call these. None takes Python's lock.
struct OwnerSource {
  mh_owner (*owner_for)(const Activity& activity);
  const void* (*innermost_frame)();
  // Says that a block of the backward pass has reached a leaf, and returns its owner.
  mh_owner (*claim_as_gradient)(const void* block);
  void (*end_step)();
  // For a storage in shared memory. The first returns what the second takes once it has gone.
  void* (*add_shared)(size_t size);
  void (*remove_shared)(void* block);
};

}  // namespace metalheap
