// Stands for each storage in shared memory with a block on a virtual device, so that the core
// judges their growth as it does any other.
#pragma once

#include <atomic>

#include "metalheap.h"

namespace metalheap::explain {

class SharedLedger {
 public:
  // Null until `open`.
  static mh_allocator* heap() { return heap_; }

  // The allocator must be virtual, and outlive the process's tensors.
  static mh_status open(mh_allocator* heap) {
    heap_ = heap;
    // Turning owners off first forgets what they were.
    mh_set_owner_callbacks(heap, nullptr, nullptr, nullptr);
    return mh_set_owner_callbacks(heap, [](void*) { return owner_; }, nullptr, nullptr);
  }

  // Null if it cannot be counted.
  static void* add(mh_owner owner, size_t size) {
    void* block = nullptr;
    owner_ = owner;
    if (mh_allocate(heap_, size, 0, 0, &block) != MH_OK || !block) return nullptr;
    ++blocks_;
    return block;
  }

  static void remove(void* block) {
    if (block && mh_free(heap_, block) == MH_OK) --blocks_;
  }

  // Time is counted in requests, so the program's others must pass here too. Otherwise batches
  // that were loaded long ago would still seem to be coming.
  static void pass_time() {
    if (blocks_ > 0) remove(add(0, 1));
  }

 private:
  static inline std::atomic<mh_allocator*> heap_;
  static inline std::atomic<size_t> blocks_;
  static inline thread_local mh_owner owner_;
};

}  // namespace metalheap::explain
