// What the trace bindings share with python/metalheap/_traces/events.py.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <span>
#include <string>

#include "metalheap.h"

namespace metalheap::trace {

constexpr int64_t kMissing = -1;

// Set in an id that stands for text.
constexpr int64_t kHashedName = int64_t{1} << 62;

// The ops of the two rows that an MH_EVENT_USE can become.
constexpr int64_t kRead = MH_EVENT_USE, kWrite = kRead + 1;

// `op` is an MH_EVENT_*, or past them.
struct Event {
  int64_t line, op, id, bytes, stream, microseconds, owner, name;
};

using Integers = pybind11::array_t<int64_t, pybind11::array::c_style>;

inline std::span<const Event> as_events(const Integers& integers) {
  return {reinterpret_cast<const Event*>(integers.data()),
          static_cast<size_t>(integers.nbytes()) / sizeof(Event)};
}

// Raises LookupError(line, cause), to which Python adds the file's name.
[[noreturn]] inline void fail_at(int64_t line, const std::string& cause) {
  pybind11::set_error(PyExc_LookupError, pybind11::make_tuple(line, cause));
  throw pybind11::error_already_set();
}

void bind_scanner(pybind11::module_& module);
void bind_recorder(pybind11::module_& module);
void bind_block_tracker(pybind11::module_& module);
void bind_replayer(pybind11::module_& module);
void bind_capacity(pybind11::module_& module);

}  // namespace metalheap::trace
