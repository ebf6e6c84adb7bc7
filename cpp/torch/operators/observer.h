// Word of each outermost operator, on every thread and device, for listeners that are switched on.
//
// A listener is a type with these members. They may run on any thread, with or without Python's
// lock, and during exit. torch logs and drops whatever they throw.
//
//   static constexpr bool kNeedsTensors;  // Whether inputs() and outputs() are filled in.
//   static void begin(const Operator&);
//   static void end(const Operator&);     // Follows every begin, also if switched off meanwhile.
//
// With `kFollowsForks`, it stays on in a forked child.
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
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "../common/fork_safe_mutex.h"

#define METALHEAP_EXPORT extern "C" __attribute__((visibility("default")))

namespace metalheap::observer {

// One call of an operator through torch's dispatcher.
class Operator {
 public:
  explicit Operator(const at::RecordFunction& call) : call_(&call) {}

  // As "aten::add". The pointer differs between overloads, and lasts while the operator is defined.
  const char* name() const { return call_->name(); }

  // Only in `begin`.
  c10::ArrayRef<const c10::IValue> inputs() const {
    return last(call_->inputs(), call_->num_inputs());
  }

  // Only in `end`, and empty if the operator threw.
  c10::ArrayRef<c10::IValue> outputs() const {
    return last<c10::IValue>(call_->outputs(), call_->num_outputs());
  }

  // An address in the frame of the dispatcher's call.
  const void* place_on_stack() const { return call_; }

  // It lasts for ever, so its address can stand for the operator. torch gives only copies.
  const c10::FunctionSchema& schema() const {
    static auto& mutex = *new ForkSafeMutex;
    static auto& known = *new std::unordered_map<const char*, const c10::FunctionSchema*>;
    const std::lock_guard lock(mutex);
    const c10::FunctionSchema*& found = known[name()];
    // Another operator may have been defined where a removed one was.
    if (!found || found->name() != name() || found->overload_name() != call_->overload_name()) {
      found = new c10::FunctionSchema(*call_->operator_schema());
    }
    return *found;
  }

 private:
  // A boxed call, as TorchScript and torch.func make, reports its caller's whole stack.
  template <typename Value>
  static c10::ArrayRef<Value> last(c10::ArrayRef<Value> stack, size_t count) {
    return stack.slice(stack.size() - std::min(count, stack.size()));
  }

  const at::RecordFunction* call_;
};

// The address that the allocator gave for a tensor's storage, or null. Unlike data_ptr(), this
// never throws, copies on write or runs a hook.
inline void* block_of(const at::TensorBase& tensor) {
  if (!tensor.defined()) return nullptr;
  c10::StorageImpl* storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  return storage ? storage->_mutable_data_ptr_no_checks().get() : nullptr;
}

// One of torch's global callbacks. Make it after mh_create, and never destroy it.
//
// While any is registered, even disabled, each new thread calls malloc under a lock of torch's. A
// fork can catch it there, and the child then hangs. So none is registered while it is off, or
// during a fork.
class Switch {
 public:
  enum class InChild { kOff, kAsInParent };

  Switch(const at::RecordFunctionCallback& callback, InChild in_child)
      : callback_(callback), in_child_(in_child) {
    const std::lock_guard lock(all().mutex);
    all().switches.push_back(this);
  }

  // Those that are on, and none of the profiler's.
  static at::StepCallbacks active_callbacks() {
    at::StepCallbacks callbacks(at::RecordFunction::currentThreadId(), at::RecordScope::FUNCTION);
    const std::lock_guard lock(all().mutex);
    for (const Switch* each : all().switches) {
      if (each->handle_)
        callbacks.callbacks_.push_back({each->callback_.start(), each->callback_.end()});
    }
    return callbacks;
  }

  void set(bool is_wanted) {
    const std::lock_guard lock(all().mutex);
    is_wanted_ = is_wanted;
    apply();
  }

 private:
  struct Registry {
    // These run outside the mutex's own handlers, which are older.
    Registry() { pthread_atfork(will_fork, did_fork_in_parent, did_fork_in_child); }
    ForkSafeMutex mutex;
    std::vector<Switch*> switches;
    int forks = 0;
  };

  static Registry& all() {
    static auto& registry = *new Registry;
    return registry;
  }

  static void will_fork() {
    const std::lock_guard lock(all().mutex);
    ++all().forks;
    for (Switch* each : all().switches) each->apply();
    // This thread catches up now, so that the child has no need of torch's lock.
    at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
  }

  static void did_fork_in_parent() {
    const std::lock_guard lock(all().mutex);
    --all().forks;
    for (Switch* each : all().switches) each->apply();
  }

  static void did_fork_in_child() {
    all().forks = 0;
    for (Switch* each : all().switches) {
      each->set(each->is_wanted_ && each->in_child_ == InChild::kAsInParent);
    }
  }

  void apply() {
    const bool is_due = is_wanted_ && all().forks == 0;
    if (is_due && !handle_) handle_ = at::addGlobalCallback(callback_);
    if (!is_due && handle_) at::removeCallback(*std::exchange(handle_, std::nullopt));
  }

  const at::RecordFunctionCallback callback_;
  const InChild in_child_;
  bool is_wanted_ = false;
  std::optional<at::CallbackHandle> handle_;
};

// Each listener has a callback of its own, so that none pays for what another needs.
template <typename Listener>
class Observer {
 public:
  // Any thread may call it, also from within the listener.
  static void listen(bool is_wanted) {
    static auto& power =
        *new Switch(at::RecordFunctionCallback(&start, &finish)
                        .needsInputs(Listener::kNeedsTensors)
                        .needsOutputs(Listener::kNeedsTensors)
                        .scopes({at::RecordScope::FUNCTION}),
                    kFollowsForks ? Switch::InChild::kAsInParent : Switch::InChild::kOff);
    power.set(is_wanted);
  }

  // The one that this thread is in, if the listener heard it begin.
  static std::optional<Operator> running() {
    return outermost_ ? std::optional(Operator(*outermost_)) : std::nullopt;
  }

 private:
  static constexpr bool kFollowsForks = requires { requires Listener::kFollowsForks; };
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
