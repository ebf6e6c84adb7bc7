#include "allocator.h"

#include <pybind11/stl.h>

#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "forks.h"
#include "paging_bans.h"

namespace py = pybind11;
using namespace py::literals;

namespace metalheap {
namespace {

// What the flush callback raised, on its way past the C interface.
thread_local std::exception_ptr interruption;

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

// A spawned process has its name before it imports the program, but its parent only afterwards.
bool is_multiprocessing_child() {
  const py::object process =
      py::module_::import("sys").attr("modules").attr("get")("multiprocessing.process");
  return py::hasattr(process, "current_process") &&
         std::string(py::str(process.attr("current_process")().attr("name"))) != "MainProcess";
}

std::shared_ptr<NativeAllocator> make_allocator(const std::string& name, int ordinal,
                                                bool is_virtual, bool private_storage) {
  mh_device device{sizeof device, MH_DEVICE_HOST, ordinal, is_virtual, private_storage};
  if (name == "metal") {
    device.kind = MH_DEVICE_METAL;
  } else if (name == "cuda") {
    device.kind = MH_DEVICE_CUDA;
  } else if (name != "host") {
    throw py::value_error("the device must be host, metal or cuda, not '" + name + "'");
  }
  auto allocator = std::make_shared<NativeAllocator>(device);
  if (device.kind == MH_DEVICE_HOST && !is_virtual) {
    refuse_forks_without_room();
    if (is_multiprocessing_child()) check(mh_mark_as_worker(allocator->get()));
  }
  return allocator;
}

// Changes only the settings that are given.
void configure(NativeAllocator& self, const py::kwargs& changes) {
  mh_settings settings{};
  settings.struct_size = sizeof settings;
  uint32_t fields = 0;
  const auto take = [&]<typename Field>(const char* name, uint32_t bit, Field& field) {
    if (!changes.contains(name)) return;
    field = changes.attr("pop")(name).cast<Field>();
    fields |= bit;
  };
  std::string policy = "adaptive", spill_dir;
  take("policy", MH_SETTING_POLICY, policy);
  take("spill_dir", MH_SETTING_SPILL_DIR, spill_dir);
  take("forbid_paging", MH_SETTING_FORBID_PAGING, settings.forbid_paging);
  take("poison", MH_SETTING_POISON, settings.poison);
  take("idle_milliseconds", MH_SETTING_IDLE_MILLISECONDS, settings.idle_milliseconds);
  take("memory_limit", MH_SETTING_MEMORY_LIMIT, settings.memory_limit);
  take("hard_limit", MH_SETTING_HARD_LIMIT, settings.hard_limit);
  take("low_watermark", MH_SETTING_LOW_WATERMARK, settings.low_watermark);
  take("spill_limit", MH_SETTING_SPILL_LIMIT, settings.spill_limit);
  take("max_buffer_length", MH_SETTING_MAX_BUFFER_LENGTH, settings.max_buffer_length);
  take("large_alloc_threshold", MH_SETTING_LARGE_ALLOC_THRESHOLD, settings.large_alloc_threshold);
  if (!changes.empty()) throw py::type_error("unknown settings: " + std::string(py::str(changes)));
  if (policy != "mps" && policy != "adaptive") throw py::value_error("unknown policy " + policy);
  settings.policy = policy == "mps" ? MH_POLICY_MPS : MH_POLICY_ADAPTIVE;
  settings.spill_dir = spill_dir.empty() ? nullptr : spill_dir.c_str();
  check(without_gil([&] { return mh_change_settings(self.get(), &settings, fields); }));
}

py::dict stats(NativeAllocator& self) {
  mh_stats s{};
  s.struct_size = sizeof s;
  check(mh_get_stats(self.get(), &s));
  return py::dict(
      "live"_a = s.live, "cached"_a = s.cached, "in_flight"_a = s.in_flight, "held"_a = s.held,
      "spilled"_a = s.spilled, "peak_live"_a = s.peak_live, "peak_held"_a = s.peak_held,
      "peak_spilled"_a = s.peak_spilled, "allocations"_a = s.allocations, "frees"_a = s.frees,
      "allocated_bytes"_a = s.allocated_bytes, "purges"_a = s.purges, "flushes"_a = s.flushes,
      "out_of_memory_errors"_a = s.out_of_memory_errors, "device_calls"_a = s.device_calls,
      "committed"_a = s.committed, "heaps_made"_a = s.heaps_made,
      "heaps_released"_a = s.heaps_released, "buffers_made"_a = s.buffers_made, "limit"_a = s.limit,
      "device_size"_a = s.device_size, "max_buffer_length"_a = s.max_buffer_length,
      "exceeding_system_ram"_a = s.exceeding_system_ram != 0, "waits"_a = s.waits,
      "lifetime_peak_live"_a = s.lifetime_peak_live, "lifetime_peak_held"_a = s.lifetime_peak_held,
      "lifetime_peak_spilled"_a = s.lifetime_peak_spilled);
}

py::dict outside(NativeAllocator& self) {
  mh_outside o{};
  o.struct_size = sizeof o;
  check(without_gil([&] { return mh_get_outside(self.get(), &o); }));
  return py::dict("anonymous"_a = o.anonymous, "files"_a = o.files, "shared"_a = o.shared,
                  "driver"_a = o.driver);
}

py::list walk(NativeAllocator& self) {
  std::vector<mh_range> ranges;
  const auto keep = [](void* kept, const mh_range* range) {
    static_cast<std::vector<mh_range>*>(kept)->push_back(*range);
  };
  check(mh_walk(self.get(), keep, &ranges));
  static constexpr const char* states[] = {"live", "cached", "in_flight"};
  py::list result;
  for (const mh_range& r : ranges) {
    result.append(py::dict(
        "heap"_a = r.heap, "offset"_a = r.offset, "size"_a = r.size, "requested"_a = r.requested,
        "address"_a = reinterpret_cast<uintptr_t>(r.address), "stream"_a = r.stream,
        "pool"_a = r.pool, "state"_a = states[r.state], "is_spilled"_a = r.is_spilled != 0));
  }
  return result;
}

// Binds a C function that takes only the allocator.
auto plain(mh_status (*function)(mh_allocator*)) {
  return [function](NativeAllocator& self) {
    check(without_gil([&] { return function(self.get()); }));
  };
}

}  // namespace

void check(mh_status status) {
  if (status == MH_OK) return;
  if (status == MH_INTERRUPTED && interruption) {
    std::rethrow_exception(std::exchange(interruption, nullptr));
  }
  // Copied first: an import can run code that fails a call of its own.
  const std::string message = mh_last_error();
  const auto ours = [](const char* name) -> py::object {
    return py::module_::import("metalheap._errors").attr(name);
  };
  switch (status) {
    case MH_OUT_OF_MEMORY:
      py::set_error(ours("OutOfMemoryError"), message.c_str());
      break;
    case MH_BUFFER_TOO_LARGE:
      py::set_error(ours("BufferTooLargeError"), message.c_str());
      break;
    case MH_INVALID_ARGUMENT:
    case MH_FOREIGN_ADDRESS:
    case MH_NOT_LIVE:
      py::set_error(PyExc_ValueError, message.c_str());
      break;
    default:
      py::set_error(PyExc_RuntimeError, message.c_str());
  }
  throw py::error_already_set();
}

NativeAllocator::NativeAllocator(const mh_device& device) {
  check(mh_create(&device, nullptr, &allocator_));
}

NativeAllocator::~NativeAllocator() {
  if (!is_kept_) mh_destroy(allocator_);
}

void* NativeAllocator::allocate(size_t size, mh_stream stream, mh_pool pool) {
  void* address = nullptr;
  check(without_gil([&] { return mh_allocate(allocator_, size, stream, pool, &address); }));
  return address;
}

void NativeAllocator::set_flush_callback(py::object callback) {
  flush_callback_ = std::move(callback);
  check(mh_set_flush_callback(allocator_, flush_callback_.is_none() ? nullptr : flush, this));
}

int32_t NativeAllocator::flush(void* self) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  int32_t outcome = MH_FLUSH_DONE;
  try {
    static_cast<NativeAllocator*>(self)->flush_callback_();
  } catch (const py::error_already_set&) {
    interruption = std::current_exception();
    outcome = MH_FLUSH_INTERRUPTED;
  }
  PyGILState_Release(gil);
  return outcome;
}

void bind_allocator(py::module_& module) {
  py::class_<NativeAllocator, std::shared_ptr<NativeAllocator>>(module, "NativeAllocator")
      .def(py::init(&make_allocator), "device"_a = "host", "ordinal"_a = 0, "is_virtual"_a = false,
           "private_storage"_a = false)
      .def_property_readonly(
          "handle", [](NativeAllocator& self) { return reinterpret_cast<uintptr_t>(self.get()); })
      .def("keep_for_ever", &NativeAllocator::keep_for_ever)
      .def("configure", &configure)
      .def("set_flush_callback", &NativeAllocator::set_flush_callback)
      .def(
          "allocate",
          [](NativeAllocator& self, size_t size, mh_stream stream, mh_pool pool) {
            return reinterpret_cast<uintptr_t>(self.allocate(size, stream, pool));
          },
          "size"_a, "stream"_a = 0, "pool"_a = 0)
      .def("free",
           [](NativeAllocator& self, uintptr_t at) { check(mh_free(self.get(), pointer(at))); })
      .def("record_stream",
           [](NativeAllocator& self, uintptr_t at, mh_stream stream) {
             check(mh_record_stream(self.get(), pointer(at), stream));
           })
      .def("release_pool",
           [](NativeAllocator& self, mh_pool pool) { check(mh_release_pool(self.get(), pool)); })
      .def(
          "virtual_submit",
          [](NativeAllocator& self, uintptr_t at, mh_stream stream) {
            check(mh_virtual_submit(self.get(), pointer(at), stream));
          },
          "address"_a, "stream"_a = 0)
      .def(
          "virtual_finish",
          [](NativeAllocator& self, size_t remaining) {
            check(mh_virtual_finish(self.get(), remaining));
          },
          "remaining"_a = 0)
      .def("begin_capture", plain(mh_begin_capture))
      .def("end_capture", plain(mh_end_capture))
      .def("empty_cache", plain(mh_empty_cache))
      .def("flush", plain(mh_flush))
      .def("reset_peak_stats", plain(mh_reset_peak_stats))
      .def("validate", plain(mh_validate))
      .def("stats", &stats)
      .def("outside", &outside)
      .def("walk", &walk);
  bind_owners(module);
  bind_paging_bans(module);
}

}  // namespace metalheap
