// Follows operators and the backward pass, to say on whose behalf a block is made.
#pragma once

#include <ATen/SequenceNumber.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <utility>

#include "../operators/observer.h"
#include "link.h"
#include "passes.h"
#include "shared_storages.h"

namespace metalheap::observer {

// The owner of what made each recent node of the autograd graph. torch numbers each thread's nodes.
class NodeOwners {
 public:
  void set(uint64_t thread, uint64_t node, mh_owner owner) {
    slot(thread, node).store(tag(thread, node) << 32 | owner, std::memory_order_relaxed);
  }

  mh_owner get(uint64_t thread, uint64_t node) {
    const uint64_t entry = slot(thread, node).load(std::memory_order_relaxed);
    return entry >> 32 == tag(thread, node) ? static_cast<mh_owner>(entry) : 0;
  }

  static constexpr uint64_t kCapacity = 1 << 17;

 private:
  static uint64_t tag(uint64_t thread, uint64_t node) {
    return static_cast<uint32_t>(thread << 20 ^ node / kCapacity);
  }

  std::atomic<uint64_t>& slot(uint64_t thread, uint64_t node) {
    return slots_[(thread * 0x9E3779B9 + node) % kCapacity];
  }

  std::array<std::atomic<uint64_t>, kCapacity> slots_;
};

class OwnerListener {
 public:
  static constexpr bool kNeedsTensors = true;
  static constexpr bool kFollowsForks = true;

  static void listen(const OwnerSource* source) {
    static auto& nodes = *new Switch(at::RecordFunctionCallback(&begin_node, &end_node)
                                         .needsInputs(true)
                                         .scopes({at::RecordScope::BACKWARD_FUNCTION}),
                                     Switch::InChild::kAsInParent);
    if (source && !passes_) {
      passes_ = new Passes(*source);
      shared_ = new SharedStorages(*source);
    }
    // It is never taken away, as other threads may be halfway through an operator.
    if (source) source_ = source;
    nodes.set(source);
    Observer<OwnerListener>::listen(source);
  }

  // The core's callback.
  static mh_owner owner_of_request(void*) { return current_owner(thread_); }

  static void sweep_shared() { shared_->sweep(); }

  static void begin(const Operator& op) {
    Thread& thread = thread_;
    thread.operator_name = op.name();
    thread.first_node = at::sequence_number::peek();
    thread.owner = 0;
    if (!thread.task) passes_->begin_operator(op);
    shared_->begin_operator(op);
  }

  // A node that was made outside any operator, as a custom Function's is, goes with the next one.
  static void end(const Operator&) {
    Thread& thread = thread_;
    const uint64_t next = at::sequence_number::peek();
    if (next != thread.unowned_node) {
      const mh_owner owner = thread.owner ? thread.owner : current_owner(thread);
      const uint64_t id = at::RecordFunction::currentThreadId();
      const uint64_t count = std::min(next - thread.unowned_node, NodeOwners::kCapacity);
      for (uint64_t node = next - count; node != next; ++node) node_owners_.set(id, node, owner);
      thread.unowned_node = next;
    }
    thread.operator_name = nullptr;
  }

  // The engine's range for a node also covers its hooks, and the summing of what it returns.
  static void begin_range(const at::RecordFunction& range) {
    constexpr std::string_view kPrefix = "autograd::engine::evaluate_function: ";
    if (!std::string_view(range.name()).starts_with(kPrefix)) {
      if (!thread_.task) passes_->begin_range(range);
      return;
    }
    if (!thread_.task) passes_->begin_backward_node();
    const Activity activity{.operator_name = range.name() + kPrefix.size(),
                            .is_in_pass = true,
                            .is_backward = true,
                            .outer_frame = source_.load()->innermost_frame()};
    thread_.task = new Task{activity, &range, thread_.task};
  }

  static void end_range(const at::RecordFunction& range) {
    passes_->end_range(range);
    Task*& task = thread_.task;
    if (task && task->range == &range) delete std::exchange(task, task->outer);
  }

 private:
  // The engine's work on one node. They nest, as checkpointing runs one backward pass in another.
  struct Task {
    Activity activity;
    const at::RecordFunction* range;
    Task* outer;
  };

  // It has no destructor, since operators can run while a thread exits.
  struct Thread {
    // These three are of the running operator.
    const char* operator_name;
    uint64_t first_node;
    mh_owner owner;
    uint64_t unowned_node;
    Task* task;
  };

  static mh_owner current_owner(Thread& thread) {
    Activity activity = thread.task ? thread.task->activity : Activity();
    activity.is_in_pass |= passes_->is_in_forward();
    if (thread.operator_name) {
      activity.builds_graph = at::sequence_number::peek() != thread.first_node;
      // An operator that adds to the graph is a forward one, even if it is being run again.
      if (!thread.task || activity.builds_graph) activity.operator_name = thread.operator_name;
    }
    return thread.owner = source_.load()->owner_for(activity);
  }

  static std::unique_ptr<at::ObserverContext> begin_node(const at::RecordFunction& node) {
    if (!thread_.task) return nullptr;
    Activity& activity = thread_.task->activity;
    if (node.name() != std::string_view("torch::autograd::AccumulateGrad")) {
      activity.forward = node_owners_.get(node.forwardThreadId(), node.seqNr());
    } else if (!node.inputs().empty()) {
      activity.operator_name = "AccumulateGrad";
      activity.accumulates_gradient = true;
      activity.forward = source_.load()->claim_as_gradient(block_of(node.inputs()[0].toTensor()));
    }
    return nullptr;
  }

  // What a hook makes after that is no gradient.
  static void end_node(const at::RecordFunction&, at::ObserverContext*) {
    if (thread_.task) thread_.task->activity.accumulates_gradient = false;
  }

  static inline std::atomic<const OwnerSource*> source_;
  static inline NodeOwners node_owners_;
  // Never destroyed, since operators can run during exit.
  static inline Passes* passes_ = nullptr;
  static inline SharedStorages* shared_ = nullptr;
  static inline thread_local Thread thread_;
};

}  // namespace metalheap::observer
