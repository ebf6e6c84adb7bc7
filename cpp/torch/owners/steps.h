// Finds where a program's steps end, from how its operators use its weights.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "../common/fork_safe_mutex.h"

namespace metalheap::observer {

// A forward pass keeps reaching something new: another weight, or the same one deeper in the graph,
// as a recurrent layer does. When a weight comes round again with nothing new since, the program
// has started over.
class Steps {
 public:
  // Counts from 1.
  uint64_t current() const { return step_; }

  // Returns whether a step ended just before this use. `depth` is that of the operator's inputs.
  bool use(const void* weight, const void* operator_name, uint64_t depth) {
    const std::lock_guard lock(mutex_);
    if (uses_.size() == kMostUses) uses_.clear();
    const auto [found, is_first] = uses_.try_emplace({weight, operator_name});
    Use& last = found->second;
    if (is_first || (depth > last.depth && last.readings == readings_)) ++advances_;
    const bool starts_over = !is_first && last.step == step_ && last.advances == advances_;
    if (starts_over) ++step_;
    last = {depth, step_, advances_, readings_};
    return starts_over;
  }

  // The program has read a result. A graph that goes on deepening after that is not one pass, but
  // a state that is never detached.
  void read_result() { ++readings_; }

  // Returns whether this backward pass is new, which ends a step too. torch numbers them in order.
  bool run_backward(int64_t pass) {
    if (pass <= latest_backward_) return false;
    latest_backward_ = pass;
    ++step_;
    return true;
  }

 private:
  // Bounds the table where inputs that require gradients come and go, and look like weights.
  static constexpr size_t kMostUses = 1 << 17;

  struct Use {
    uint64_t depth, step, advances, readings;
  };

  ForkSafeMutex mutex_;
  std::map<std::pair<const void*, const void*>, Use> uses_;
  uint64_t advances_ = 0;
  std::atomic<uint64_t> step_{1}, readings_{0};
  std::atomic<int64_t> latest_backward_{-1};
};

}  // namespace metalheap::observer
