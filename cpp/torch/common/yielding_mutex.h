// A mutex whose holder may take Python's lock, because a waiter soon lets go of that.
#pragma once

#include <chrono>
#include <mutex>

#include "python_lock.h"

namespace metalheap {

class YieldingMutex {
 public:
  void lock() {
    while (!mutex_.try_lock() && !mutex_.try_lock_for(std::chrono::milliseconds(1))) {
      if (!has_python_lock()) return mutex_.lock();
      without_python_lock([this] { const std::lock_guard until_free(mutex_); });
    }
  }

  void unlock() { mutex_.unlock(); }

 private:
  std::timed_mutex mutex_;
};

}  // namespace metalheap
