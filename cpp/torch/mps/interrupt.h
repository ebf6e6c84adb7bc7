// Ctrl-C during a wait. The wait ends and the request goes on, so that Python handles the signal
// in its usual way once the operator returns, with whatever handler the program has set.
#pragma once

#include <pthread.h>

#include "metal.h"

namespace metalheap::mps {

class Interrupt {
 public:
  explicit Interrupt(pthread_t main_thread) : main_thread_(main_thread) {}

  // Takes the GIL, so no lock may be held. Only Python's main thread sees signals.
  bool is_pending() const {
    if (!pthread_equal(pthread_self(), main_thread_) || !is_initialized_()) return false;
    const int gil = take_gil_();
    const bool has_occurred = take_signal_();
    if (has_occurred) put_signal_back_();
    release_gil_(gil);
    return has_occurred;
  }

 private:
  const pthread_t main_thread_;
  int (*const is_initialized_)() = metal::find<int()>("Py_IsInitialized");
  int (*const take_gil_)() = metal::find<int()>("PyGILState_Ensure");
  void (*const release_gil_)(int) = metal::find<void(int)>("PyGILState_Release");
  int (*const take_signal_)() = metal::find<int()>("PyOS_InterruptOccurred");
  void (*const put_signal_back_)() = metal::find<void()>("PyErr_SetInterrupt");
};

}  // namespace metalheap::mps
