// Turning an exception into text, for an entry point that Python calls through ctypes.
#pragma once

#include <c10/util/Exception.h>

#include <string>

namespace metalheap {

// Null if `body` returns. The text lasts until this thread's next failure there.
template <typename Body>
const char* failure_of(const Body& body) {
  static thread_local std::string failure;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
    failure = from_torch ? from_torch->msg() : error.what();
    return failure.c_str();
  }
}

}  // namespace metalheap
