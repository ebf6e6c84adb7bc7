// The libraries whose operators use an address only until they return.
// python/metalheap/_torch/borrowers.py says which those are.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "../common/fork_safe_mutex.h"

namespace metalheap::operators {

struct Borrower {
  // How the "file:function" of each of its Python frames begins.
  std::vector<std::string> places;
  // Whether its operators write only what their schemas declare.
  bool keeps_to_schemas;
};

// What is known of the operators in one namespace. It may change at any time.
class Namespace {
 public:
  // It lasts for ever.
  static Namespace& named(const std::string& name) {
    static auto& mutex = *new ForkSafeMutex;
    static auto& known = *new std::map<std::string, Namespace>;
    const std::lock_guard lock(mutex);
    return known[name];
  }

  // Null if they may keep addresses.
  const Borrower* borrower() const { return borrower_; }
  // Why they may, if there is more to say than an operator's name.
  const char* pin_reason() const { return pin_reason_; }

  // Both must last for ever.
  void set(const Borrower* borrower, const char* pin_reason) {
    pin_reason_ = pin_reason;
    borrower_ = borrower;
  }

 private:
  std::atomic<const Borrower*> borrower_ = nullptr;
  std::atomic<const char*> pin_reason_ = nullptr;
};

}  // namespace metalheap::operators
