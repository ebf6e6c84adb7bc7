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
#include "replay_pager.h"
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
      : allocator_(std::move(allocator)), lag_(lag), checks_(checks), is_metal_(is_metal) {
    if (is_metal)
      check(mh_virtual_use_command_buffers(allocator_->get(), kOperationsPerCommandBuffer));
  }

  ~Replayer() { mh_set_owner_callbacks(allocator_->get(), nullptr, nullptr, nullptr); }

  // From now on the allocator hears each request's owner, and each mark.
  void count_owners() {
    const auto owner = [](void* self) { return static_cast<Replayer*>(self)->owner_; };
    check(mh_set_owner_callbacks(allocator_->get(), owner, nullptr, this));
  }

  // From the first operator on, live blocks move as they would on a GPU.
  void use_foresight() { wants_foresight_ = true; }

  // Call it at the end. None if there was no operator.
  py::object foresight() {
    if (!pager_) return py::none();
    pager_->finish_operator();
    const mh_pager_stats moves = pager_->stats();
    const Clock total = pager_->total(), step = pager_->latest_step();
    return py::make_tuple(moves.fetched, moves.written, total.work, total.elapsed, step.work,
                          step.elapsed);
  }

  void play(const Integers& events) {
    for (auto rest = as_events(events); !rest.empty(); rest = rest.subspan(1)) play_first(rest);
    if (checks_) check(mh_validate(allocator_->get()));
  }

  // Plays, and returns a Sample for each event.
  Integers sample(const Integers& integers) {
    const auto events = as_events(integers);
    Integers samples(static_cast<py::ssize_t>(events.size() * sizeof(Sample) / sizeof(int64_t)));
    auto* next = reinterpret_cast<Sample*>(samples.mutable_data());
    mh_stats stats{};
    stats.struct_size = sizeof stats;
    for (auto rest = events; !rest.empty(); rest = rest.subspan(1)) {
      play_first(rest);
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
  using Block = LiveBlock;

  void check(mh_status status) const {
    if (status != MH_OK) fail_at(line_, mh_last_error());
  }

  void play_first(std::span<const Event> rest) {
    const Event& event = rest.front();
    line_ = event.line;
    if (event.op == MH_EVENT_OPERATOR && wants_foresight_ && !pager_) {
      pager_.emplace(allocator_->get(), live_, [this](const Block& block, void* to) {
        if (checks_) moves_.push_back({block, to});
      });
    }
    if (pager_) pager_->hear(rest);
    check_moves();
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
    check_moves();
    live_.emplace(event.id, block);
    ++requests_;
    if (is_metal_) check(mh_virtual_end_request(allocator_->get()));
    if (checks_ && block.address) claim_addresses(block);
  }

  void free(int64_t id) {
    const auto found = live_.extract(id);
    if (!found) fail_at(line_, name_of(id) + " is freed, but it is not live");
    const Block& block = found.mapped();
    if (!block.address) return;
    if (pager_) pager_->note_free(id, block.address);
    if (checks_) ends_.erase(reinterpret_cast<uintptr_t>(block.address));
    if (lag_ > 0) check(mh_virtual_submit(allocator_->get(), block.address, block.stream));
    check(mh_free(allocator_->get(), block.address));
    if (lag_ > 0) check(mh_virtual_finish(allocator_->get(), lag_));
  }

  // Not as they happen, since an error cannot pass through the core.
  void check_moves() {
    for (const auto& [block, to] : moves_) {
      ends_.erase(reinterpret_cast<uintptr_t>(block.address));
      claim_addresses({to, block.size, block.stream});
    }
    moves_.clear();
  }

  // An overlap check that relies on nothing but the addresses that the allocator returned.
  // Where those are objects, the device checks where each is placed, and mh_validate reports it.
  void claim_addresses(const Block& block) {
    const auto start = reinterpret_cast<uintptr_t>(block.address);
    const uintptr_t end = start + (is_metal_ ? 1 : block.size);
    const auto after = ends_.lower_bound(end);
    if (after != ends_.begin() && std::prev(after)->second > start) {
      fail_at(line_, "the allocator placed this block over a live one");
    }
    ends_.emplace_hint(after, start, end);
  }

  std::shared_ptr<NativeAllocator> allocator_;
  size_t lag_;
  bool checks_;
  bool is_metal_;
  LiveBlocks live_;
  bool wants_foresight_ = false;
  std::optional<ReplayPager> pager_;
  std::vector<std::pair<Block, void*>> moves_;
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
      .def("use_foresight", &Replayer::use_foresight)
      .def("foresight", &Replayer::foresight)
      .def("play", &Replayer::play)
      .def("sample", &Replayer::sample)
      .def_property_readonly("requests", &Replayer::requests);
}

}  // namespace metalheap::trace
