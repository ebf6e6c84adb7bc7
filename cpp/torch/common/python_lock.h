// Letting go of Python's lock, on a thread that may or may not have it.
#pragma once

// Weak, as an adapter is also used where there is no Python.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();
[[gnu::weak, gnu::visibility("default")]] struct _ts* PyGILState_GetThisThreadState();
[[gnu::weak, gnu::visibility("default")]] struct _ts* PyThreadState_GetUnchecked();
[[gnu::weak, gnu::visibility("default")]] struct _ts* _PyThreadState_UncheckedGet();
[[gnu::weak, gnu::visibility("default")]] struct _ts* PyEval_SaveThread();
[[gnu::weak, gnu::visibility("default")]] void PyEval_RestoreThread(struct _ts*);
}

namespace metalheap {

// PyGILState_Check says yes on every thread, once a subinterpreter has existed.
inline bool has_python_lock() {
  if (!Py_IsInitialized || !Py_IsInitialized()) return false;
  // Python 3.13 gave it a public name.
  const auto current =
      PyThreadState_GetUnchecked ? PyThreadState_GetUnchecked() : _PyThreadState_UncheckedGet();
  return current && current == PyGILState_GetThisThreadState();
}

// Python ends a daemon thread as it takes its lock back, so hold no other lock by then.
template <typename Body>
void without_python_lock(const Body& body) {
  auto* const thread = has_python_lock() ? PyEval_SaveThread() : nullptr;
  body();
  if (thread) PyEval_RestoreThread(thread);
}

}  // namespace metalheap
