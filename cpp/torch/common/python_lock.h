// Letting go of Python's lock, on a thread that may or may not have it.
#pragma once

#include <dlfcn.h>

namespace metalheap {

// Looked up by name, as an adapter is also used where there is no Python.
namespace python {

template <typename Function>
Function* find(const char* name, const char* older_name = nullptr) {
  void* found = dlsym(RTLD_DEFAULT, name);
  return reinterpret_cast<Function*>(found || !older_name ? found
                                                          : dlsym(RTLD_DEFAULT, older_name));
}

inline const auto is_initialized = find<int()>("Py_IsInitialized");
inline const auto own_state = find<void*()>("PyGILState_GetThisThreadState");
// Python 3.13 gave it a public name.
inline const auto current_state =
    find<void*()>("PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet");
inline const auto save_thread = find<void*()>("PyEval_SaveThread");
inline const auto restore_thread = find<void(void*)>("PyEval_RestoreThread");

}  // namespace python

// PyGILState_Check says yes on every thread, once a subinterpreter has existed.
inline bool has_python_lock() {
  if (!python::is_initialized || !python::is_initialized()) return false;
  void* const current = python::current_state();
  return current && current == python::own_state();
}

// Python ends a daemon thread as it takes its lock back, so hold no other lock by then.
template <typename Body>
void without_python_lock(const Body& body) {
  void* const thread = has_python_lock() ? python::save_thread() : nullptr;
  body();
  if (thread) python::restore_thread(thread);
}

}  // namespace metalheap
