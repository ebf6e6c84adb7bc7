// Lets Python say some last words when SIGTERM is about to end the process.
//
// A handler set from Python would not do. It waits for the main thread to leave native code, and
// libraries such as Lightning would take it for the program's own, and call it before theirs end.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "allocator.h"

namespace metalheap::termination {
namespace {

// Another thread may hold Python's lock for ever. Docker gives a job ten seconds.
constexpr std::chrono::seconds kPatience(5);
// The default would take 8 MiB from RLIMIT_DATA.
constexpr size_t kStackSize = 1 << 20;

PyObject* last_words = nullptr;
pid_t owner = 0;
std::atomic<int> is_signalled = 0;

void set_handler(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

bool has_handler(void (*handler)(int)) {
  struct sigaction action = {};
  return sigaction(SIGTERM, nullptr, &action) == 0 && action.sa_handler == handler;
}

void terminate_by_default() {
  set_handler(SIG_DFL);
  kill(getpid(), SIGTERM);
}

void on_signal(int) {
  // A forked child has no thread to wake, and a second signal means at once.
  if (getpid() != owner || is_signalled.exchange(1)) return terminate_by_default();
  is_signalled.notify_one();
}

// The program's signals never land on the new thread.
bool start_thread(void* (*body)(void*)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackSize);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  sigset_t every, usual;
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &usual);
  pthread_t thread;
  const bool has_started = pthread_create(&thread, &attributes, body, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  pthread_attr_destroy(&attributes);
  return has_started;
}

void* speak(void*) {
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyObject_CallNoArgs(last_words)) PyErr_WriteUnraisable(last_words);
  terminate_by_default();
  // The first process of a container outlives that.
  PyGILState_Release(state);
  return nullptr;
}

void* await_signal(void*) {
  is_signalled.wait(0);
  if (start_thread(speak)) std::this_thread::sleep_for(kPatience);
  terminate_by_default();
  return nullptr;
}

}  // namespace
}  // namespace metalheap::termination

void metalheap::bind_termination(pybind11::module_& module) {
  using namespace termination;
  module.def("call_before_termination", [](pybind11::function callback) {
    if (last_words || !has_handler(SIG_DFL) || !start_thread(await_signal)) return;
    last_words = callback.release().ptr();
    owner = getpid();
    set_handler(on_signal);
  });
  module.def("stop_delaying_termination", [] {
    if (has_handler(on_signal)) set_handler(SIG_DFL);
    if (getpid() == owner && is_signalled) terminate_by_default();
  });
}
