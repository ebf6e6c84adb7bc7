// Word of each outermost operator, on every thread and device, for listeners that are switched on.
//
// A listener is a type with these members. They may run on any thread, with or without Python's
// lock, and during exit. torch logs and drops whatever they throw.
//
//   static constexpr bool kNeedsTensors;  // Whether inputs() and outputs() are filled in.
//   static void begin(const Operator&);
//   static void end(const Operator&);     // Follows every begin, also if switched off meanwhile.
//
// With `begin_inner` and `end_inner`, it also hears of the operators that those call.
// With `begin_range` and `end_range`, which take an at::RecordFunction, it also hears of torch's
// named ranges that are not operators. Those may end on another thread.
#pragma once

#ifndef NDEBUG
#error "Define NDEBUG, as torch's wheels do: the layout of at::RecordFunction depends on it."
#endif

#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "../common/fork_safe_mutex.h"

#define METALHEAP_EXPORT extern "C" __attribute__((visibility("default")))

namespace metalheap::observer {

// One call of an operator through torch's dispatcher.
class Operator {
 public:
  explicit Operator(const at::RecordFunction& call) : call_(call) {}

  // As "aten::add". The pointer differs between overloads, and lasts while the operator is defined.
  const char* name() const { return call_.name(); }

  // Only in `begin`.
  c10::ArrayRef<const c10::IValue> inputs() const {
    return last(call_.inputs(), call_.num_inputs());
  }

  // Only in `end`, and empty if the operator threw.
  c10::ArrayRef<c10::IValue> outputs() const {
    return last<c10::IValue>(call_.outputs(), call_.num_outputs());
  }

  // An address in the frame of the dispatcher's call.
  const void* place_on_stack() const { return &call_; }

  // It lasts for ever, so its address can stand for the operator. torch gives only copies.
  const c10::FunctionSchema& schema() const {
    static auto& mutex = *new ForkSafeMutex;
    static auto& known = *new std::unordered_map<const char*, const c10::FunctionSchema*>;
    const std::lock_guard lock(mutex);
    const c10::FunctionSchema*& found = known[name()];
    // Another operator may have been defined where a removed one was.
    if (!found || found->name() != name() || found->overload_name() != call_.overload_name()) {
      found = new c10::FunctionSchema(*call_.operator_schema());
    }
    return *found;
  }

 private:
  // A boxed call, as TorchScript and torch.func make, reports its caller's whole stack.
  template <typename Value>
  static c10::ArrayRef<Value> last(c10::ArrayRef<Value> stack, size_t count) {
    return stack.slice(stack.size() - std::min(count, stack.size()));
  }

  const at::RecordFunction& call_;
};

// The address that the allocator gave for a tensor's storage, or null. Unlike data_ptr(), this
// never throws, copies on write or runs a hook.
inline void* block_of(const at::TensorBase& tensor) {
  if (!tensor.defined()) return nullptr;
  c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  return storage ? storage->_mutable_data_ptr_no_checks().get() : nullptr;
}

// One of torch's global callbacks, which costs nothing while it is off. Make it after mh_create.
class Switch {
 public:
  explicit Switch(const at::RecordFunctionCallback& callback)
      : handle_(at::addGlobalCallback(callback)) {
    at::disableCallback(handle_);
  }

  void set(bool is_wanted) {
    if (is_wanted == is_on_) return;
    const std::lock_guard lock(mutex_);
    is_wanted ? at::reenableCallback(handle_) : at::disableCallback(handle_);
    is_on_ = is_wanted;
  }

 private:
  at::CallbackHandle handle_;
  ForkSafeMutex mutex_;
  std::atomic<bool> is_on_{false};
};

// Each listener has a callback of its own, so that none pays for what another needs.
template <typename Listener>
class Observer {
 public:
  // Any thread may call it, also from within the listener.
  static void listen(bool is_wanted) {
    static auto& power = *new Switch(at::RecordFunctionCallback(&start, &finish)
                                         .needsInputs(Listener::kNeedsTensors)
                                         .needsOutputs(Listener::kNeedsTensors)
                                         .scopes({at::RecordScope::FUNCTION}));
    power.set(is_wanted);
  }

  // The one that this thread is in, if the listener heard it begin.
  static std::optional<Operator> running() {
    return outermost_ ? std::optional(Operator(*outermost_)) : std::nullopt;
  }

 private:
  static constexpr bool kHearsInner = requires { &Listener::begin_inner; };
  static constexpr bool kHearsRanges = requires { &Listener::begin_range; };

  // All ranges share one empty literal as their overload's name. operator_name() would tell them
  // from operators too, but it copies two strings.
  static bool is_operator(const at::RecordFunction& call) {
    return call.overload_name() != no_overload_;
  }

  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& call) {
    if (!is_operator(call)) {
      if constexpr (kHearsRanges) Listener::begin_range(call);
    } else if (!outermost_) {
      outermost_ = &call;
      Listener::begin(Operator(call));
    } else if constexpr (kHearsInner) {
      Listener::begin_inner(Operator(call));
    }
    return nullptr;
  }

  static void finish(const at::RecordFunction& call, at::ObserverContext*) {
    if (outermost_ == &call) {
      // Operators that the listener itself runs are not outermost.
      struct Leaving {
        ~Leaving() { outermost_ = nullptr; }
      } leaving;
      Listener::end(Operator(call));
    } else if (is_operator(call)) {
      if constexpr (kHearsInner) Listener::end_inner(Operator(call));
    } else if constexpr (kHearsRanges) {
      Listener::end_range(call);
    }
  }

  static inline const char* const no_overload_ = at::RecordFunction().overload_name();
  static inline thread_local const at::RecordFunction* outermost_ = nullptr;
};

}  // namespace metalheap::observer
