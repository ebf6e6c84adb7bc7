// One allocator of the C interface, as the Python module's files share it.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "metalheap.h"

namespace metalheap {

// Raises the Python exception for a failed call. Needs the GIL.
void check(mh_status status);

// Runs a call that may wait, without the GIL. No destructor takes the GIL back, because that
// ends a daemon thread during shutdown by unwinding it, which a destructor turns into an abort.
template <typename Call>
mh_status without_gil(Call&& call) {
  PyThreadState* state = PyEval_SaveThread();
  const mh_status status = call();
  PyEval_RestoreThread(state);
  return status;
}

class NativeAllocator {
 public:
  explicit NativeAllocator(const mh_device& device);
  NativeAllocator(const NativeAllocator&) = delete;
  NativeAllocator& operator=(const NativeAllocator&) = delete;
  ~NativeAllocator();

  mh_allocator* get() const { return allocator_; }
  void* allocate(size_t size, mh_stream stream, mh_pool pool);
  void set_flush_callback(pybind11::object callback);
  // For one that torch or NumPy uses, whose blocks outlive every Python object.
  void keep_for_ever() { is_kept_ = true; }

 private:
  static int32_t flush(void* self);

  mh_allocator* allocator_ = nullptr;
  pybind11::object flush_callback_;
  bool is_kept_ = false;
};

void bind_allocator(pybind11::module_& module);
void bind_memory(pybind11::module_& module);
void bind_owners(pybind11::module_& module);
void bind_storage_methods(pybind11::module_& module);
void bind_loans(pybind11::module_& module);
void bind_setters(pybind11::module_& module);
void bind_numpy(pybind11::module_& module);
void bind_termination(pybind11::module_& module);

}  // namespace metalheap
