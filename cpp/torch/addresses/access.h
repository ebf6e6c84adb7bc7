// One taking of a storage's address, and the call of an operator within which it may come.
#pragma once

#include "callers.h"
#include "loan.h"

namespace metalheap::addresses {

struct Access {
  c10::StorageImpl& storage;
  // Where the accessor returns to. Null for a storage's own methods.
  const void* site;
  bool is_on_default_stream = true;
  // A listener has found that it comes from a trusted operator's own code, so no other need look.
  bool is_operators = false;
};

// Where an outermost operator began. What an inner one may write of an outer one's arguments is the
// outer one's word, unless a borrower or Python, as a subclass or a hook, has called it.
class Origin {
 public:
  void note_loan() { has_loan_ = true; }
  bool is_foreign() const { return has_loan_ || PythonCallers::frame() != caller_; }

 private:
  const void* const caller_ = PythonCallers::frame();
  bool has_loan_ = false;
};

class Call {
 public:
  Call(const observer::Operator& call, const operators::Traits& traits)
      : call_(call), loan_(call, traits), is_view_(traits.kind == operators::Kind::kView) {}

  bool is(const observer::Operator& call) const {
    return call_.place_on_stack() == call.place_on_stack();
  }

  bool is_loan() const { return bool(loan_); }
  // It looks at storages, and touches none of their bytes.
  bool is_view() const { return is_view_; }

  // Whether the access comes from its own code: torch's, or the borrower's.
  bool makes(const Access& access) const {
    return access.site && ((access.is_on_default_stream && loan_.covers(access.storage)) ||
                           Callers::all().is_torch_up_to(call_, access.site));
  }

 private:
  observer::Operator call_;
  Loan loan_;
  bool is_view_;
};

}  // namespace metalheap::addresses
