// Gives Python the rows of an allocator's recorded events. A thread that allocates faster than they
// are taken moves them to a scratch file itself, without the GIL, so the backlog is bounded.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "allocator.h"
#include "trace.h"
#include "trace_overflow.h"
#include "trace_rows.h"

namespace py = pybind11;

namespace metalheap::trace {
namespace {

constexpr size_t kEventsPerRead = 1 << 14;

// Large, because Python's thread may have to wait for the GIL several times for each.
constexpr size_t kBytesPerRead = 2 << 20;

// 12 MiB of the core's records, and more than most programs make between two timed writes.
constexpr size_t kBacklog = 1 << 18;

constexpr uint64_t kKnownKinds = (uint64_t{2} << MH_EVENT_USE) - 1;

// An op, bytes, microseconds, owner and name.
using ExtraRow = std::tuple<int64_t, int64_t, int64_t, int64_t, std::string>;

// The text still to be read is the overflow's, then that of `rows_`, then the core's events.
// A forked child calls nothing here, and so never meets the mutex.
class Recorder {
 public:
  Recorder(std::shared_ptr<NativeAllocator> allocator, std::vector<std::string> op_names,
           std::vector<std::string> limit_names)
      : allocator_(std::move(allocator)), rows_(std::move(op_names), std::move(limit_names)) {}

  ~Recorder() {
    if (is_started_) mh_stop_recording(allocator_->get());
  }

  // In a forked child it is left as it is, since another thread may have been changing it.
  struct Deleter {
    void operator()(Recorder* recorder) const {
      if (recorder->process_ == getpid()) delete recorder;
    }
  };

  void start() {
    const mh_recording options{
        .struct_size = sizeof options,
        .kinds = kKnownKinds,
        .drain = [](void* self) { static_cast<Recorder*>(self)->catch_up(); },
        .context = this,
        .backlog = kBacklog};
    check(mh_start_recording_with(allocator_->get(), &options));
    is_started_ = true;
  }

  void overflow_into(int descriptor) {
    raising([&] { overflow_.emplace(descriptor); });
  }

  // The oldest text, and whether more is waiting.
  std::pair<py::bytes, bool> read() {
    std::string text;
    bool has_more = true;
    raising([&, is_started = is_started_] {
      if (overflow_ && !overflow_->is_empty()) {
        text = overflow_->take(kBytesPerRead);
      } else {
        has_more = is_started && gather(kBytesPerRead);
        text = rows_.take_text();
      }
    });
    return {text, has_more};
  }

  std::vector<int64_t> take_unnamed() {
    std::vector<int64_t> owners;
    raising([&] { owners = rows_.take_unnamed(); });
    return owners;
  }

  void add_rows(const std::vector<ExtraRow>& extras) {
    raising([&] {
      for (const auto& [op, bytes, microseconds, owner, name] : extras) {
        rows_.add(op, bytes, microseconds, owner, name);
      }
    });
  }

  // Takes the last events at once, since the next recording would drop them.
  void stop() {
    if (!std::exchange(is_started_, false)) return;
    locked([&] { gather(SIZE_MAX); }, /*stops=*/true);
  }

 private:
  void catch_up() noexcept {
    const std::lock_guard lock(mutex_);
    keeping_errors([&] {
      gather(kBytesPerRead);
      if (overflow_) overflow_->put(rows_.take_text());
    });
  }

  // Turns events into text until there is `enough`, and returns whether any may be left.
  // After an error they are dropped, as rows would be missing.
  bool gather(size_t enough) {
    size_t count = 0;
    do {
      if (mh_read_events(allocator_->get(), events_.data(), events_.size(), &count) != MH_OK) {
        throw std::bad_alloc();
      }
      for (size_t index = 0; !error_ && index < count; ++index) rows_.add(events_[index]);
    } while (count == events_.size() && rows_.text_size() < enough);
    return count == events_.size();
  }

  template <typename Body>
  void keeping_errors(Body&& body) noexcept {
    try {
      body();
    } catch (const std::system_error& error) {
      error_ = error.code().value();
    } catch (const std::exception&) {
      error_ = ENOMEM;
    }
  }

  // Runs without the GIL, and returns the errno of a failure on any thread so far, or 0.
  template <typename Body>
  int locked(Body&& body, bool stops = false) {
    return without_gil([&] {
      if (stops) mh_stop_recording(allocator_->get());
      const std::lock_guard lock(mutex_);
      keeping_errors(body);
      return error_;
    });
  }

  template <typename Body>
  void raising(Body&& body) {
    if (const int error = locked(body)) {
      errno = error;
      PyErr_SetFromErrno(PyExc_OSError);
      throw py::error_already_set();
    }
  }

  const pid_t process_ = getpid();
  std::shared_ptr<NativeAllocator> allocator_;
  bool is_started_ = false;  // Guarded by the GIL, and all below by the mutex.
  std::mutex mutex_;
  std::vector<mh_event> events_ = std::vector<mh_event>(kEventsPerRead);
  Rows rows_;
  std::optional<Overflow> overflow_;
  int error_ = 0;
};

}  // namespace

void bind_recorder(py::module_& module) {
  py::class_<Recorder, std::unique_ptr<Recorder, Recorder::Deleter>>(module, "Recorder")
      .def(py::init<std::shared_ptr<NativeAllocator>, std::vector<std::string>,
                    std::vector<std::string>>(),
           py::arg("allocator"), py::arg("op_names"), py::arg("limit_names"))
      .def("start", &Recorder::start)
      .def("overflow_into", &Recorder::overflow_into)
      .def("read", &Recorder::read)
      .def("take_unnamed", &Recorder::take_unnamed)
      .def("add_rows", &Recorder::add_rows)
      .def("stop", &Recorder::stop);
}

}  // namespace metalheap::trace
