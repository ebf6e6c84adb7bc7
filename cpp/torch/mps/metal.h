// The few messages that the adapter sends to Metal's objects. Their functions are found at run
// time, so that the adapter stays plain C++ and links without Apple's frameworks. torch loads them.
#pragma once

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <cstdint>

namespace metalheap::mps::metal {

template <class Function>
Function* find(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  TORCH_CHECK(function, name, " is not loaded");
  return reinterpret_cast<Function*>(function);
}

template <class Result, class... Arguments>
Result send(void* receiver, const char* name, Arguments... arguments) {
  static const auto selector = find<void*(const char*)>("sel_registerName");
  static const auto message = find<Result(void*, void*, Arguments...)>("objc_msgSend");
  return message(receiver, selector(name), arguments...);
}

class AutoreleasePool {
 public:
  AutoreleasePool() {
    static const auto push = find<void*()>("objc_autoreleasePoolPush");
    token_ = push();
  }
  AutoreleasePool(const AutoreleasePool&) = delete;
  ~AutoreleasePool() {
    static const auto pop = find<void(void*)>("objc_autoreleasePoolPop");
    pop(token_);
  }

 private:
  void* token_;
};

inline uint32_t retain_count(const void* object) {
  static const auto count = find<long(const void*)>("CFGetRetainCount");
  return static_cast<uint32_t>(count(object));
}

// An MPSCommandBuffer goes on after a commit, with a new MTLCommandBuffer inside.
inline void* root_of(void* commands) { return send<void*>(commands, "rootCommandBuffer"); }

inline void add_completed_handler(void* commands, void (^handler)(void* commands)) {
  send<void>(commands, "addCompletedHandler:", handler);
}

inline bool is_committed(void* commands) {
  constexpr uintptr_t kStatusCommitted = 2;  // MTLCommandBufferStatus
  return send<uintptr_t>(commands, "status") >= kStatusCommitted;
}

}  // namespace metalheap::mps::metal
