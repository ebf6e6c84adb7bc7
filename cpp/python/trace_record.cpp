// Turns an allocator's recorded events into the rows of a trace, without holding the GIL.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <charconv>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "allocator.h"
#include "trace.h"

namespace py = pybind11;

namespace metalheap::trace {
namespace {

constexpr size_t kEventsPerRead = 1 << 14;

class Recorder {
 public:
  Recorder(std::shared_ptr<NativeAllocator> allocator, std::vector<std::string> op_names)
      : allocator_(std::move(allocator)), op_names_(std::move(op_names)) {}

  void start() { check(mh_start_recording(allocator_->get())); }
  void stop() { check(mh_stop_recording(allocator_->get())); }

  // The rows of the oldest unread events, and whether a backlog remains.
  std::pair<py::bytes, bool> read() {
    size_t count = 0;
    check(without_gil([&] {
      const mh_status status =
          mh_read_events(allocator_->get(), events_.data(), events_.size(), &count);
      rows_.clear();
      for (size_t index = 0; index < count; ++index) append_row(events_[index]);
      return status;
    }));
    return {rows_, count == events_.size()};
  }

 private:
  // Blocks and streams are numbered from 1: addresses compress badly, and spreadsheets round them.
  void append_row(const mh_event& event) {
    const std::string& op = op_names_[static_cast<size_t>(event.kind)];
    if (event.kind == MH_EVENT_ALLOC) {
      ids_[event.address] = ++blocks_;
      append(op, ",", blocks_, ",", event.bytes, ",",
             streams_.try_emplace(event.stream, streams_.size()).first->second);
    } else if (event.kind != MH_EVENT_FREE) {
      append(op, ",,", event.bytes, ",");
    } else if (const auto block = ids_.extract(event.address)) {
      append(op, ",", block.mapped(), ",,");
    } else {
      return;
    }
    append(",", event.nanoseconds / 1000, "\n");
  }

  template <typename... Parts>
  void append(const Parts&... parts) {
    (append_part(parts), ...);
  }

  void append_part(std::string_view text) { rows_ += text; }

  void append_part(uint64_t number) {
    char digits[20];
    rows_.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  }

  std::shared_ptr<NativeAllocator> allocator_;
  std::vector<std::string> op_names_;
  std::vector<mh_event> events_ = std::vector<mh_event>(kEventsPerRead);
  std::unordered_map<uint64_t, uint64_t> ids_;
  std::unordered_map<mh_stream, uint64_t> streams_{{0, 0}};
  uint64_t blocks_ = 0;
  std::string rows_;
};

}  // namespace

void bind_recorder(py::module_& module) {
  py::class_<Recorder>(module, "Recorder")
      .def(py::init<std::shared_ptr<NativeAllocator>, std::vector<std::string>>(),
           py::arg("allocator"), py::arg("op_names"))
      .def("start", &Recorder::start)
      .def("stop", &Recorder::stop)
      .def("read", &Recorder::read);
}

}  // namespace metalheap::trace
