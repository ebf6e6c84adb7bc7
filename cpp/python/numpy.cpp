// NumPy's data allocator (NEP 49), on a host heap.
//
// PyDataMem_SetHandler sets a context variable, which other threads never see. So this points the
// capsule of NumPy's default handler at ours, and a handler that a program sets itself still wins.
// Arrays keep that capsule, not the handler: every address is checked for its owner, and the
// capsule stays ours for good, passing requests through while no heap is attached.
#include <metalheap.h>
#include <pybind11/pybind11.h>

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "allocator.h"
#include "numpy_zeroing.h"

namespace py = pybind11;

namespace metalheap {
namespace {

constexpr char kCapsuleName[] = "mem_handler";
constexpr size_t kLongWrite = 64 << 10;
// From here on, asking which pages are untouched costs no more than writing them.
constexpr size_t kLazyZeros = 32 << 10;

// These three are set once, before the capsule first points here.
mh_allocator* heap;
PyDataMemAllocator stock;
PyDataMem_Handler passing_through;

std::atomic<bool> is_attached;

// Asking the heap about a stock address costs ten times its free, and most lie outside these
// bounds.
std::atomic<uintptr_t> lowest_served{UINTPTR_MAX}, highest_served{0};

void widen_bounds(const void* address) {
  const auto value = reinterpret_cast<uintptr_t>(address);
  uintptr_t low = lowest_served, high = highest_served;
  while (value < low && !lowest_served.compare_exchange_weak(low, value)) continue;
  while (value > high && !highest_served.compare_exchange_weak(high, value)) continue;
}

bool may_be_ours(const void* address) {
  const auto value = reinterpret_cast<uintptr_t>(address);
  return lowest_served <= value && value <= highest_served;
}

bool find_block(const void* address, mh_block& block) {
  block = {};
  block.struct_size = sizeof block;
  return may_be_ours(address) && mh_get_block(heap, address, &block) == MH_OK;
}

// NumPy calls with the GIL or, when it reads text files, without.
template <typename Write>
void write_without_gil(size_t size, Write write) {
  PyThreadState* thread = size >= kLongWrite && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  write();
  if (thread) PyEval_RestoreThread(thread);
}

void* allocate_on_heap(size_t size) {
  void* address;
  if (mh_allocate(heap, std::max<size_t>(size, 1), 0, 0, &address) != MH_OK) return nullptr;
  widen_bounds(address);
  return address;
}

void* allocate(void*, size_t size) {
  return is_attached ? allocate_on_heap(size) : stock.malloc(stock.ctx, size);
}

void* allocate_zeroed(void*, size_t count, size_t item_size) {
  if (!is_attached) return stock.calloc(stock.ctx, count, item_size);
  size_t size;
  void* address =
      __builtin_mul_overflow(count, item_size, &size) ? nullptr : allocate_on_heap(size);
  mh_block block;
  if (address && size < kLazyZeros) {
    std::memset(address, 0, size);
  } else if (find_block(address, block)) {
    write_without_gil(size, [&] { zero_lazily(address, size, block.is_spilled); });
  }
  return address;
}

void release(void*, void* address, size_t size) {
  if (!may_be_ours(address) || mh_free(heap, address) == MH_FOREIGN_ADDRESS) {
    stock.free(stock.ctx, address, size);
  }
}

// Room to spare keeps an array that grows in small steps from being copied at each.
size_t ample_size(size_t old_size, size_t size) {
  return size > old_size ? std::max(size, old_size + old_size / 8) : size;
}

bool resize_in_place(void* address, size_t size) {
  int32_t is_done = 0;
  return is_attached && mh_resize(heap, address, size, &is_done) == MH_OK && is_done;
}

void* allocate_for_resize(size_t old_size, size_t size) {
  // Unlike the stock malloc, its realloc needs no GIL.
  if (!is_attached) return stock.realloc(stock.ctx, nullptr, size);
  size_t ample = ample_size(old_size, size);
  void* address = ample > size ? allocate_on_heap(ample) : nullptr;
  return address ? address : allocate_on_heap(size);
}

void* resize(void*, void* address, size_t size) {
  if (!address) return allocate_for_resize(0, size);
  mh_block block;
  if (!find_block(address, block)) return stock.realloc(stock.ctx, address, size);
  size_t old_size = block.requested;
  bool fits = size <= old_size;
  if (fits && size >= old_size - old_size / 8) return address;
  size_t ample = ample_size(old_size, size);
  if (resize_in_place(address, ample) || (ample > size && resize_in_place(address, size))) {
    return address;
  }

  void* moved = allocate_for_resize(old_size, size);
  if (!moved) return fits ? address : nullptr;
  size_t kept = std::min(size, old_size);
  write_without_gil(kept, [&] { std::memcpy(moved, address, kept); });
  mh_free(heap, address);
  return moved;
}

PyDataMem_Handler serving = {"metalheap", 1, {nullptr, allocate, allocate_zeroed, resize, release}};

void point_default_handler_at(PyDataMem_Handler& handler) {
  if (PyCapsule_SetPointer(PyDataMem_DefaultHandler, &handler) != 0) throw py::error_already_set();
  is_attached = &handler == &serving;
}

void attach(uintptr_t handle) {
  auto* chosen = reinterpret_cast<mh_allocator*>(handle);
  if (!heap) {
    if (_import_array() != 0) throw py::error_already_set();
    void* original = PyCapsule_GetPointer(PyDataMem_DefaultHandler, kCapsuleName);
    if (!original) throw py::error_already_set();
    passing_through = *static_cast<PyDataMem_Handler*>(original);
    stock = passing_through.allocator;
    passing_through.allocator = serving.allocator;
    heap = chosen;
  }
  if (chosen != heap) throw py::value_error("NumPy's arrays are already on another heap");
  point_default_handler_at(serving);
}

void detach() {
  if (heap) point_default_handler_at(passing_through);
}

}  // namespace

void bind_numpy(py::module_& module) {
  module.def("attach_numpy", attach, py::arg("handle"));
  module.def("detach_numpy", detach);
}

}  // namespace metalheap
