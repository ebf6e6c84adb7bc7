// A mutex whose holder may take Python's lock, because a waiter soon lets go of that.
#pragma once

#include <chrono>
#include <mutex>

// Weak, as the adapter is also used where there is no Python.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();
[[gnu::weak, gnu::visibility("default")]] int PyGILState_Check();
[[gnu::weak, gnu::visibility("default")]] struct _ts* PyEval_SaveThread();
[[gnu::weak, gnu::visibility("default")]] void PyEval_RestoreThread(struct _ts*);
}

namespace metalheap {

class YieldingMutex {
 public:
  void lock() {
    while (!mutex_.try_lock() && !mutex_.try_lock_for(std::chrono::milliseconds(1))) {
      if (!Py_IsInitialized || !Py_IsInitialized() || !PyGILState_Check()) return mutex_.lock();
      // Python ends a daemon thread as it takes its lock back, so ours is not held by then.
      auto* thread = PyEval_SaveThread();
      mutex_.lock();
      mutex_.unlock();
      PyEval_RestoreThread(thread);
    }
  }

  void unlock() { mutex_.unlock(); }

 private:
  std::timed_mutex mutex_;
};

}  // namespace metalheap
