// Word of each operator that writes in place. It makes no request, so without this a command buffer
// could gather 16 kernels' tensors unseen. It is registered only past the working set.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>

#include "../operators/observer.h"

namespace metalheap::mps {

class Operators {
 public:
  using Listener = std::function<void()>;

  explicit Operators(Listener listener) { listener_ = new Listener(std::move(listener)); }

  void listen(bool is_wanted) {
    if (is_wanted == is_on_) return;
    const std::lock_guard lock(mutex_);
    power_.set(is_on_ = is_wanted);
  }

 private:
  static bool is_on_mps(const c10::IValue& value) {
    if (value.isTensor()) return value.toTensor().is_mps();
    return value.isList() && std::ranges::any_of(value.toListRef(), is_on_mps);
  }

  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& call) {
    if (std::ranges::any_of(call.inputs(), is_on_mps)) {
      const auto schema = call.operator_schema();
      if (schema && schema->is_mutable()) (*listener_)();
    }
    return nullptr;
  }

  // torch's callback takes no context. Operators may run during exit, so it is never destroyed.
  static inline const Listener* listener_;
  ForkSafeMutex mutex_;
  observer::Switch& power_ = *new observer::Switch(
      at::RecordFunctionCallback(&start).needsInputs(true).scopes({at::RecordScope::FUNCTION}),
      observer::Switch::InChild::kOff);
  std::atomic<bool> is_on_{false};
};

}  // namespace metalheap::mps
