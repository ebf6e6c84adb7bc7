// Calls into the C ABI, with its statuses as torch's exceptions.
#pragma once

#include <c10/util/Exception.h>
#include <metalheap.h>

#include <exception>
#include <string>
#include <utility>

namespace metalheap::mps {

// An exception cannot cross the C ABI, so one from a callback waits here for check().
inline thread_local std::exception_ptr callback_error;

template <class Body>
int32_t as_callback(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    callback_error = std::current_exception();
    return MH_FLUSH_INTERRUPTED;
  }
}

// Libraries match the first words of torch's two messages, to retry with a smaller batch.
inline void check(mh_status status) {
  if (status == MH_OK) return;
  if (status == MH_INTERRUPTED && callback_error) {
    std::rethrow_exception(std::exchange(callback_error, nullptr));
  }
  const std::string cause = mh_last_error();
  TORCH_CHECK_WITH(OutOfMemoryError, status != MH_OUT_OF_MEMORY, "MPS backend out of memory (",
                   cause, ")");
  TORCH_CHECK(status != MH_BUFFER_TOO_LARGE, "Invalid buffer size: ", cause);
  TORCH_CHECK(false, "metalheap: ", cause);
}

template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof(value);
  return value;
}

inline mh_stats read_stats(mh_allocator* heap, mh_status (*read)(mh_allocator*, mh_stats*)) {
  auto stats = sized<mh_stats>();
  check(read(heap, &stats));
  return stats;
}

}  // namespace metalheap::mps
