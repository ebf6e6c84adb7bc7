// Follows the blocks of a trace, so that a row with only an id also has its block's size and owner.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <cstdint>
#include <unordered_map>

#include "metalheap.h"
#include "trace.h"

namespace py = pybind11;

namespace metalheap::trace {
namespace {

// The fields of BLOCK in _traces/blocks.py.
struct Block {
  int64_t number = kMissing, bytes = 0, owner = 0;
};

Integers room_for(size_t blocks) {
  return Integers(static_cast<py::ssize_t>(blocks * sizeof(Block) / sizeof(int64_t)));
}

class BlockTracker {
 public:
  // The block of each event. A replay, not this, finds fault with a trace.
  Integers follow(const Integers& integers) {
    const auto events = as_events(integers);
    Integers blocks = room_for(events.size());
    std::transform(events.begin(), events.end(), reinterpret_cast<Block*>(blocks.mutable_data()),
                   [this](const Event& event) { return block_of(event); });
    return blocks;
  }

  Integers live() const {
    Integers blocks = room_for(live_.size());
    std::transform(live_.begin(), live_.end(), reinterpret_cast<Block*>(blocks.mutable_data()),
                   [](const auto& entry) { return entry.second; });
    return blocks;
  }

 private:
  Block block_of(const Event& event) {
    if (event.op == MH_EVENT_ALLOC) {
      return live_[event.id] = {count_++, event.bytes, std::max<int64_t>(event.owner, 0)};
    }
    if (event.op != MH_EVENT_FREE && event.op != MH_EVENT_OWNER) return {};
    const auto found = live_.find(event.id);
    if (found == live_.end()) return {};
    const Block block = found->second;
    if (event.op == MH_EVENT_FREE) live_.erase(found);
    return block;
  }

  std::unordered_map<int64_t, Block> live_;
  int64_t count_ = 0;
};

}  // namespace

void bind_block_tracker(py::module_& module) {
  py::class_<BlockTracker>(module, "BlockTracker")
      .def(py::init<>())
      .def("follow", &BlockTracker::follow)
      .def("live", &BlockTracker::live);
}

}  // namespace metalheap::trace
