// A mutex that a fork never catches locked, so a child can free the tensors that it inherits.
#pragma once

#include <pthread.h>

#include <mutex>
#include <vector>

namespace metalheap {

// A fork waits for each of these in the order that they were made, and then for the core's locks.
// So the first must be made after mh_create, nested ones are taken oldest first, and a holder
// never waits for Python's lock, which the forking thread has.
class ForkSafeMutex {
 public:
  ForkSafeMutex() {
    const std::lock_guard lock(all().guard);
    all().mutexes.push_back(&mutex_);
  }

  ~ForkSafeMutex() {
    const std::lock_guard lock(all().guard);
    std::erase(all().mutexes, &mutex_);
  }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  struct Registry {
    Registry() { pthread_atfork(lock_all, unlock_all, unlock_all); }
    std::mutex guard;
    std::vector<std::mutex*> mutexes;
  };

  // Never destroyed: a program may fork while it exits.
  static Registry& all() {
    static auto* registry = new Registry;
    return *registry;
  }

  static void lock_all() {
    all().guard.lock();
    for (std::mutex* mutex : all().mutexes) mutex->lock();
  }

  static void unlock_all() {
    for (std::mutex* mutex : all().mutexes) mutex->unlock();
    all().guard.unlock();
  }

  std::mutex mutex_;
};

}  // namespace metalheap
