// metalheap._native. Its types are in python/metalheap/_native.pyi.
#include "allocator.h"
#include "trace.h"

PYBIND11_MODULE(_native, module) {
  metalheap::bind_allocator(module);
  metalheap::bind_memory(module);
  metalheap::trace::bind_scanner(module);
  metalheap::trace::bind_recorder(module);
  metalheap::trace::bind_block_tracker(module);
  metalheap::trace::bind_replayer(module);
  metalheap::trace::bind_capacity(module);
  metalheap::bind_storage_methods(module);
  metalheap::bind_loans(module);
  metalheap::bind_setters(module);
  metalheap::bind_numpy(module);
  metalheap::bind_termination(module);
}
