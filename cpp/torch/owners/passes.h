// Follows forward and backward passes, whose blocks are meant to stay until their step ends.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <string_view>

#include "../operators/observer.h"
#include "link.h"
#include "steps.h"

namespace metalheap::observer {

class Passes {
 public:
  explicit Passes(const OwnerSource& source) : source_(source) {}

  // Whether this thread is in a forward pass that autograd follows.
  bool is_in_forward() const {
    return thread_.step == steps_.current() && records_graph() &&
           thread_.operators_outside_graph <= kMostOutsideGraph;
  }

  // Not for those of a backward pass.
  void begin_operator(const Operator& op) {
    ++thread_.operators_outside_graph;
    if (op.name() == std::string_view("aten::item")) return steps_.read_result();
    if (!records_graph()) return;
    Inputs inputs;
    for (const c10::IValue& input : op.inputs()) inputs.add(input);
    if (inputs.depth > 0 || thread_.function) thread_.operators_outside_graph = 0;
    if (inputs.weight) use_weight(inputs.weight, op.name(), inputs.depth);
  }

  // Of torch's named ranges, only a custom Function's has a sequence number.
  void begin_range(const at::RecordFunction& range) {
    if (range.seqNr() < 0 || !c10::GradMode::is_enabled()) return;
    if (!thread_.function) thread_.function = &range;
    // Compiled kernels use weights with no operator, so the call stands for them.
    if (range.name() == std::string_view("CompiledFunction")) use_weight(nullptr, nullptr, 0);
  }

  void end_range(const at::RecordFunction& range) {
    if (thread_.function == &range) thread_.function = nullptr;
  }

  void begin_backward_node() {
    if (steps_.run_backward(torch::autograd::get_current_graph_task_id())) source_.end_step();
  }

 private:
  // Masks and the like take a few operators. After this many, the program has left its graph.
  static constexpr uint64_t kMostOutsideGraph = 16;

  struct Inputs {
    // The last leaf that requires a gradient.
    const void* weight = nullptr;
    // The longest path from any of them back to a leaf.
    uint64_t depth = 0;

    void add(const c10::IValue& input) {
      if (input.isList()) {
        for (const c10::IValue& each : input.toListRef()) add(each);
      }
      // The tensors that torch.compile traces with have no memory.
      if (!input.isTensor() || !block_of(input.toTensor())) return;
      const auto* meta = torch::autograd::impl::get_autograd_meta(input.toTensor());
      if (meta && meta->grad_fn_) {
        depth = std::max(depth, meta->grad_fn_->topological_nr() + 1);
      } else if (meta && meta->requires_grad_) {
        weight = meta;
      }
    }
  };

  struct Thread {
    // The range of a custom Function's forward, which adds to the graph with gradients off.
    const at::RecordFunction* function;
    // The step in which it last used a weight, and its operators since one added to the graph.
    uint64_t step, operators_outside_graph;
  };

  static bool records_graph() { return c10::GradMode::is_enabled() || thread_.function; }

  void use_weight(const void* weight, const char* operator_name, uint64_t depth) {
    if (steps_.use(weight, operator_name, depth)) source_.end_step();
    thread_.step = steps_.current();
    thread_.operators_outside_graph = 0;
  }

  const OwnerSource& source_;
  Steps steps_;
  static inline thread_local Thread thread_;
};

}  // namespace metalheap::observer
