// Plays batches of trace events on an allocator with a virtual device.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "allocator.h"
#include "trace.h"

namespace py = pybind11;

namespace metalheap::trace {
namespace {

// The fields of SAMPLE in _traces/replay.py.
struct Sample {
  uint64_t live, held, in_flight, spilled, purges, flushes, exceeding;
};

// Validating takes time in proportion to the blocks, so it is done less often as they multiply.
constexpr size_t kBlocksValidatedPerEvent = 256;

// As in torch 2.16.
constexpr size_t kOperationsPerCommandBuffer = 16;

std::string name_of(int64_t id) {
  return id & kHashedName ? "this block" : "block " + std::to_string(id);
}

class Replayer {
 public:
  Replayer(std::shared_ptr<NativeAllocator> allocator, size_t lag, bool checks, bool is_metal)
      : allocator_(std::move(allocator)),
        lag_(lag),
        checks_(checks),
        addresses_are_objects_(is_metal) {
    if (is_metal)
      check(mh_virtual_use_command_buffers(allocator_->get(), kOperationsPerCommandBuffer));
  }

  ~Replayer() { mh_set_owner_callbacks(allocator_->get(), nullptr, nullptr, nullptr); }

  // From now on the allocator hears each request's owner, and each mark.
  void count_owners() {
    const auto owner = [](void* self) { return static_cast<Replayer*>(self)->owner_; };
    check(mh_set_owner_callbacks(allocator_->get(), owner, nullptr, this));
  }

  void play(const Integers& events) {
    for (const Event& event : as_events(events)) play_one(event);
    if (checks_) check(mh_validate(allocator_->get()));
  }

  // Plays, and returns a Sample for each event.
  Integers sample(const Integers& integers) {
    const auto events = as_events(integers);
    Integers samples(static_cast<py::ssize_t>(events.size() * sizeof(Sample) / sizeof(int64_t)));
    auto* next = reinterpret_cast<Sample*>(samples.mutable_data());
    mh_stats stats{};
    stats.struct_size = sizeof stats;
    for (const Event& event : events) {
      play_one(event);
      check(mh_peek_stats(allocator_->get(), &stats));
      *next++ = {stats.live,
                 stats.held,
                 stats.in_flight,
                 stats.spilled,
                 stats.purges,
                 stats.flushes,
                 stats.exceeding_system_ram != 0};
    }
    return samples;
  }

  uint64_t requests() const { return requests_; }

 private:
  struct Block {
    void* address;
    size_t size;
    mh_stream stream;
  };

  void check(mh_status status) const {
    if (status != MH_OK) fail_at(line_, mh_last_error());
  }

  void play_one(const Event& event) {
    line_ = event.line;
    if (event.op == MH_EVENT_ALLOC) allocate(event);
    if (event.op == MH_EVENT_FREE) free(event.id);
    if (event.op == MH_EVENT_MARK) check(mh_mark(allocator_->get(), 0));
    if (checks_ && ++unvalidated_ * kBlocksValidatedPerEvent >= live_.size()) {
      check(mh_validate(allocator_->get()));
      unvalidated_ = 0;
    }
  }

  void allocate(const Event& event) {
    if (live_.contains(event.id)) fail_at(line_, name_of(event.id) + " is already live");
    owner_ = static_cast<mh_owner>(event.owner);
    Block block{nullptr, static_cast<size_t>(event.bytes),
                static_cast<mh_stream>(std::max<int64_t>(event.stream, 0))};
    check(mh_allocate(allocator_->get(), block.size, block.stream, 0, &block.address));
    live_.emplace(event.id, block);
    ++requests_;
    if (checks_ && block.address) claim_addresses(block);
  }

  void free(int64_t id) {
    const auto found = live_.extract(id);
    if (!found) fail_at(line_, name_of(id) + " is freed, but it is not live");
    const Block& block = found.mapped();
    if (!block.address) return;
    if (checks_) ends_.erase(reinterpret_cast<uintptr_t>(block.address));
    if (lag_ > 0) check(mh_virtual_submit(allocator_->get(), block.address, block.stream));
    check(mh_free(allocator_->get(), block.address));
    if (lag_ > 0) check(mh_virtual_finish(allocator_->get(), lag_));
  }

  // An overlap check that relies on nothing but the addresses that the allocator returned.
  // Where those are objects, the device checks where each is placed, and mh_validate reports it.
  void claim_addresses(const Block& block) {
    const auto start = reinterpret_cast<uintptr_t>(block.address);
    const uintptr_t end = start + (addresses_are_objects_ ? 1 : block.size);
    const auto after = ends_.lower_bound(end);
    if (after != ends_.begin() && std::prev(after)->second > start) {
      fail_at(line_, "the allocator placed this block over a live one");
    }
    ends_.emplace_hint(after, start, end);
  }

  std::shared_ptr<NativeAllocator> allocator_;
  size_t lag_;
  bool checks_;
  bool addresses_are_objects_;
  std::unordered_map<int64_t, Block> live_;
  std::map<uintptr_t, uintptr_t> ends_;
  int64_t line_ = 0;
  mh_owner owner_ = 0;
  uint64_t requests_ = 0;
  size_t unvalidated_ = 0;
};

}  // namespace

void bind_replayer(py::module_& module) {
  py::class_<Replayer>(module, "Replayer")
      .def(py::init<std::shared_ptr<NativeAllocator>, size_t, bool, bool>(), py::arg("allocator"),
           py::arg("lag"), py::arg("checks"), py::arg("is_metal"))
      .def("count_owners", &Replayer::count_owners)
      .def("play", &Replayer::play)
      .def("sample", &Replayer::sample)
      .def_property_readonly("requests", &Replayer::requests);
}

}  // namespace metalheap::trace
