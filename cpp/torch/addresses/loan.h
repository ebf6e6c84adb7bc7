// One call of a borrower's operator. Its own code may take its tensors' addresses meanwhile.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "../operators/tensors.h"
#include "python_callers.h"

namespace metalheap::addresses {

class Loan {
 public:
  // It is none, unless the operator is a borrower's.
  Loan(const observer::Operator& call, const operators::Traits& traits)
      : borrower_(traits.borrower()) {
    if (!borrower_) return;
    lender_ = PythonCallers::frame();
    is_intercepted_ = c10::impl::TorchDispatchModeTLS::any_modes_set();
    for (const c10::IValue& input : call.inputs()) {
      operators::for_each_tensor(input, [this](const at::TensorBase& tensor) {
        is_intercepted_ |= tensor.unsafeGetTensorImpl()->is_python_dispatch();
      });
    }
  }

  explicit operator bool() const { return borrower_; }

  // Whether it is the borrower that is taking this address. Ask only on the default stream: some
  // kernels run there whatever the current one is. Others run on the current GPU.
  bool covers(const c10::StorageImpl& storage) const {
    if (!borrower_) return false;
    const auto* devices = c10::impl::getDeviceGuardImpl(storage.device_type());
    return devices->getDevice() == storage.device() && is_borrower_running();
  }

 private:
  bool is_borrower_running() const {
    // Its kernel is native.
    if (PythonCallers::frame() == lender_) return true;
    const std::string_view place = PythonCallers::place();
    return std::ranges::any_of(borrower_->places, [&](const std::string& start) {
      return start.empty() ? !may_be_in_hook() : place.starts_with(start);
    });
  }

  // For a borrower whose files are not known. Its kernel runs below autograd, and a pack hook
  // above.
  bool may_be_in_hook() const {
    return is_intercepted_ ||
           (!at::SavedTensorDefaultHooks::get_tls_state().stack.empty() &&
            !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality));
  }

  const operators::Borrower* borrower_;
  const void* lender_ = nullptr;
  // A dispatch mode or a subclass runs in its place.
  bool is_intercepted_ = false;
};

}  // namespace metalheap::addresses
