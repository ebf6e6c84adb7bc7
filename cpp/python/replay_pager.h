// Plays a trace's operators to a pager on a virtual GPU, and keeps the time that they take.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "metalheap_pager.h"
#include "trace.h"

namespace metalheap::trace {

struct LiveBlock {
  void* address;
  size_t size;
  mh_stream stream;
};

using LiveBlocks = std::unordered_map<int64_t, LiveBlock>;

// In nanoseconds: the operators' own time, and when the last of them ended.
struct Clock {
  uint64_t work = 0, elapsed = 0;
};

class ReplayPager {
 public:
  // `on_move` is told of a block before its address changes.
  ReplayPager(mh_allocator* allocator, LiveBlocks& live,
              std::function<void(const LiveBlock&, void* to)> on_move)
      : allocator_(allocator), live_(live), on_move_(std::move(on_move)) {
    const mh_pager_client client{this, nullptr, nullptr, &seize, &moved, nullptr};
    mh_pager_connect(allocator, &client);
  }

  ReplayPager(const ReplayPager&) = delete;
  ~ReplayPager() { mh_pager_connect(allocator_, nullptr); }

  // Before the first of `rest` is played.
  void hear(std::span<const Event> rest) {
    const Event& event = rest.front();
    if (is_use(event)) {
      if (ended_) uses_.push_back(event);
      return;
    }
    finish_operator();
    if (event.op == MH_EVENT_OPERATOR) ended_ = event;
    if (event.op != MH_EVENT_ALLOC) return;
    // An operator's row comes after its requests, and its inputs were fetched before those.
    if (fresh_.empty()) begin_operator(uses_of_next_operator(rest));
    fresh_.insert(event.id);
  }

  void note_free(int64_t id, void* address) {
    fresh_.erase(id);
    ids_.erase(address);
  }

  void finish_operator() {
    if (!ended_) return;
    begin_operator(uses_);
    const int64_t time = std::max(ended_->microseconds, latest_microseconds_);
    const uint64_t work =
        clocks_.empty() ? 0 : 1000 * static_cast<uint64_t>(time - latest_microseconds_);
    latest_microseconds_ = time;
    mh_pager_virtual_work(allocator_, work, 0);
    std::vector<mh_use> uses;
    for (const Event& use : uses_) {
      if (live_.contains(use.id)) uses.push_back(translate(use));
    }
    held_.clear();
    const uint64_t reached_before = stats().reached_offloaded;
    mh_pager_end(allocator_, stream_of(uses_), static_cast<uint32_t>(ended_->bytes), uses.data(),
                 uses.size());
    const uint64_t end =
        mh_pager_virtual_work(allocator_, 0, stats().reached_offloaded - reached_before);
    clocks_.push_back({total().work + work, end});
    if (clocks_.size() > kMostClocks) clocks_.pop_front();
    ended_.reset();
    uses_.clear();
    fresh_.clear();
  }

  mh_pager_stats stats() const {
    mh_pager_stats stats;
    mh_pager_get_stats(allocator_, &stats);
    return stats;
  }

  Clock total() const { return clocks_.empty() ? Clock() : clocks_.back(); }

  // Nothing, unless the pager had to find a step.
  Clock latest_step() const {
    const size_t period = stats().period;
    if (period >= clocks_.size()) return {};
    const Clock start = clocks_[clocks_.size() - 1 - period];
    return {total().work - start.work, total().elapsed - start.elapsed};
  }

 private:
  // As many operators as the pager's history can hold.
  static constexpr size_t kMostClocks = 1 << 18;
  // So that the search for an operator stays short in a trace that has few.
  static constexpr size_t kMostRowsAhead = 4096;

  static bool is_use(const Event& event) { return event.op == kRead || event.op == kWrite; }

  static std::span<const Event> uses_of_next_operator(std::span<const Event> rest) {
    const auto near = rest.first(std::min(rest.size(), kMostRowsAhead));
    const auto found = std::ranges::find(near, MH_EVENT_OPERATOR, &Event::op);
    if (found == near.end()) return {};
    const auto after = rest.subspan(static_cast<size_t>(found - near.begin()) + 1);
    return {after.begin(), std::ranges::find_if_not(after, is_use)};
  }

  // A trace does not say which stream an operator ran on.
  mh_stream stream_of(std::span<const Event> uses) const {
    const auto live = std::ranges::find_if(uses, [&](auto& use) { return live_.contains(use.id); });
    return live == uses.end() ? 0 : live_.at(live->id).stream;
  }

  mh_use translate(const Event& use) {
    const LiveBlock& block = live_.at(use.id);
    ids_[block.address] = use.id;
    const uint32_t written = use.op == kWrite ? MH_USE_WRITTEN : 0;
    const uint32_t made = fresh_.contains(use.id) ? MH_USE_NEW : 0;
    const auto passes = static_cast<uint64_t>(std::clamp<int64_t>(use.bytes, 1, 255));
    return {block.address, block.size, passes * block.size, written | made, 0, nullptr};
  }

  void begin_operator(std::span<const Event> uses) {
    std::vector<mh_use> inputs;
    std::vector<int64_t> ids;
    for (const Event& use : uses) {
      if (!live_.contains(use.id) || fresh_.contains(use.id) || held_.contains(use.id)) continue;
      inputs.push_back(translate(use));
      ids.push_back(use.id);
    }
    if (!inputs.empty()) mh_pager_begin(allocator_, stream_of(uses), inputs.data(), inputs.size());
    held_.insert(ids.begin(), ids.end());
  }

  static int32_t seize(void* context, void* address) {
    auto& self = *static_cast<ReplayPager*>(context);
    const auto found = self.ids_.find(address);
    if (found == self.ids_.end()) return MH_PINNED;
    return self.held_.contains(found->second) ? MH_BUSY : MH_SEIZED;
  }

  static void moved(void* context, void* from, void* to) {
    auto& self = *static_cast<ReplayPager*>(context);
    const int64_t id = self.ids_.extract(from).mapped();
    self.ids_[to] = id;
    LiveBlock& block = self.live_.at(id);
    self.on_move_(block, to);
    block.address = to;
  }

  mh_allocator* allocator_;
  LiveBlocks& live_;
  std::function<void(const LiveBlock&, void*)> on_move_;
  std::unordered_map<void*, int64_t> ids_;
  // These four are of the operator that is being played.
  std::optional<Event> ended_;
  std::vector<Event> uses_;
  std::unordered_set<int64_t> fresh_, held_;
  int64_t latest_microseconds_ = 0;
  std::deque<Clock> clocks_;
};

}  // namespace metalheap::trace
