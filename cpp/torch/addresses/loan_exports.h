// The entry points that python/metalheap/_torch/borrowers.py calls. Include it once.
#pragma once

#include <cstring>

#include "../operators/borrowers.h"
#include "../operators/observer.h"
#include "metalheap_python.h"

namespace metalheap::addresses {

// From now on the operators in that namespace borrow.
METALHEAP_EXPORT void metalheap_trust(const char* name, const char* const* places, size_t count,
                                      bool keeps_to_schemas) {
  const auto* borrower = new operators::Borrower{{places, places + count}, keeps_to_schemas};
  operators::Namespace::named(name).set(borrower, nullptr);
}

// From now on they pin. The reason may be null.
METALHEAP_EXPORT void metalheap_distrust(const char* name, const char* reason) {
  operators::Namespace::named(name).set(nullptr, reason ? strdup(reason) : nullptr);
}

// For calls that do not go through the dispatcher. `name` is as an operator's.
METALHEAP_EXPORT const void* metalheap_loan_schema(const char* name) {
  const c10::TypePtr tensors = c10::ListType::ofTensors();
  return new c10::FunctionSchema(
      name, "",
      {c10::Argument("read", tensors),
       c10::Argument("written", tensors, {}, {}, false, c10::AliasInfo(true, {}, {}))},
      {c10::Argument("", c10::OptionalType::ofTensor())});
}

// Runs such a call, and has the listeners hear of it as an operator.
METALHEAP_EXPORT void metalheap_lend(const mh_loan* loan) {
  at::StepCallbacks callbacks = observer::Switch::active_callbacks();
  if (callbacks.empty()) return void(loan->run(loan->context));
  const auto tensor_at = [](void* inner) {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    return at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(inner)));
  };
  const auto list_of = [&](void* const* first, size_t count) {
    c10::List<at::Tensor> tensors;
    tensors.reserve(count);
    for (void* inner : c10::ArrayRef(first, count)) tensors.push_back(tensor_at(inner));
    return tensors;
  };
  at::RecordFunction call(std::move(callbacks));
  {
    const c10::IValue inputs[] = {list_of(loan->read, loan->read_count),
                                  list_of(loan->written, loan->written_count)};
    call.before(std::cref(*static_cast<const c10::FunctionSchema*>(loan->schema)),
                c10::ArrayRef<const c10::IValue>(inputs));
  }
  if (void* made = loan->run(loan->context))
    call.setOutputs(std::vector<c10::IValue>{tensor_at(made)});
}

}  // namespace metalheap::addresses
