// Libraries that need not use a tensor's accessors. All that one is given counts as taken by
// address: its arguments, and the results of the operators that it calls.
#pragma once

#include "../patches/extension_arguments.h"
#include "frames.h"

namespace metalheap::addresses {

class Extensions {
 public:
  // After Python has imported a library.
  static void follow_new() {
    for (const Library* library : Libraries::all().take_new_extensions()) {
      if (!patches::ExtensionArguments::install(*library, &note_argument)) lost_ = library;
    }
  }

  // One that could take any tensor's address unseen, or null.
  static const Library* unfollowed() {
    return lost_ ? lost_.load() : Libraries::all().first_opaque();
  }

  // The innermost that is running on this thread, or null.
  static const Library* running() {
    if (!may_be_running_) return nullptr;
    const Library* found = nullptr;
    unwind([&](const Frame& frame) {
      if (frame.role == Library::Role::kExtension) found = frame.library;
      return !found;
    });
    may_be_running_ = found;
    return found;
  }

 private:
  static void note_argument(const at::Tensor& tensor) {
    may_be_running_ = true;
    tensor.has_storage();
  }

  static inline std::atomic<const Library*> lost_ = nullptr;
  static inline thread_local bool may_be_running_ = false;
};

}  // namespace metalheap::addresses
