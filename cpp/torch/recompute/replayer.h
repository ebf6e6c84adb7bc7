// Runs recipes again, to bring back a value or to free the program to write one.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include <map>

#include "values.h"

namespace metalheap::recompute {

// Call it with no turn. What a replay throws, such as running out of memory, leaves all as it was.
class Replayer {
 public:
  explicit Replayer(Values& values) : values_(values) {}

  // Brings back a value that is in use. With `secures`, also all that depends on it.
  void restore(Values::Ref value, bool secures) {
    if (!secures && !with_turn([&] { return value->is_dropped; })) return;
    const std::lock_guard lock(mutex_);
    mh_recomputer* core = value.device->core;
    const auto finish =
        c10::make_scope_exit([&] { with_turn([&] { mh_recomputer_finish_steps(core); }); });
    while (std::optional<Step> step = next_step(value, secures)) replay(*step);
  }

  // The program is about to do as it likes with the storage, which has no value afterwards.
  void retire(c10::StorageImpl& storage) {
    with_value(storage, [&](Values::Ref value) {
      restore(value, true);
      with_turn([&] { values_.end(value); });
    });
  }

  // The same, for good.
  void expose(c10::StorageImpl& storage) {
    const bool has_value = with_turn([&] {
      values_.mark_exposed(storage);
      return values_.find(storage).has_value();
    });
    if (has_value) retire(storage);
  }

  // Others may read it at any time from now on.
  void keep(c10::StorageImpl& storage) {
    with_value(storage, [&](Values::Ref value) {
      restore(value, false);
      with_turn([&] { mh_recomputer_keep(value.device->core, value.number); });
    });
  }

  // While recording is paused.
  void retire_all() {
    const auto storages = with_turn([&] { return values_.storages_with_values(); });
    for (const HeldStorage& storage : storages) {
      if (storage) retire(*storage);
    }
  }

  // After operators that used the device's values. It may drop some.
  void finish_operators(Values::Device& device, uint32_t count, bool may_drop) {
    // No replay may come between a drop and its checksum.
    std::unique_lock lock(mutex_, std::defer_lock);
    if (values_.is_checked() && may_drop) lock.lock();
    for (const auto& each :
         with_turn([&] { return values_.finish_operators(device, count, may_drop); })) {
      *each.checksum = checksum_of(each.memory);
    }
  }

  // Whether this process has seen such a recipe give the same bits twice. If it has not tried yet,
  // it does so now, before the first call.
  bool is_seen_to_repeat(const Recipe& recipe) {
    const auto known = with_turn([&] {
      const auto found = trials_.find(recipe.kind());
      return found == trials_.end() ? std::nullopt : std::optional(found->second);
    });
    if (known) return *known;
    const auto checksums = [&] {
      std::vector<c10::Storage> storages;
      for (const auto& input : recipe.inputs)
        storages.emplace_back(HeldStorage::reclaim_copy(input.storage));
      if (recipe.writes_in_place()) storages[0] = copy_of(storages[0]);
      std::vector<at::Tensor> sums;
      for (const c10::Storage& result : recipe.run(std::move(storages))) {
        if (values_.backend.follows(result.unsafeGetStorageImpl()))
          sums.push_back(checksum_of(result));
      }
      return sums;
    };
    const std::vector<at::Tensor> first = checksums();
    // A small result says nothing.
    if (first.empty()) return false;
    const bool repeats = std::ranges::equal(first, checksums(), are_equal);
    return with_turn([&] { return trials_[recipe.kind()] = repeats; });
  }

 private:
  struct Step {
    Values::Device& device;
    std::shared_ptr<const Recipe> recipe;
    std::vector<c10::Storage> storages = {};
    // Of the results, as they were dropped.
    std::vector<std::shared_ptr<at::Tensor>> checksums = {};
    // An input that it writes in place, as nothing else needs that.
    std::optional<Values::Ref> consumed = {};
  };

  template <typename Body>
  std::invoke_result_t<Body> with_turn(const Body& body) {
    const Values::Turn turn(values_);
    return body();
  }

  // Runs `body` with the storage's value in use, if it has one.
  template <typename Body>
  void with_value(c10::StorageImpl& storage, const Body& body) {
    const std::optional<Values::Ref> value = with_turn([&] {
      const auto found = values_.find(storage);
      if (found) values_.begin_use(*found);
      return found;
    });
    if (!value) return;
    const auto finish = c10::make_scope_exit([&] { with_turn([&] { values_.end_use(*value); }); });
    body(*value);
  }

  // Its inputs are in use until it has been replayed.
  std::optional<Step> next_step(Values::Ref goal, bool secures) {
    const Values::Turn turn(values_);
    Values::Device& device = *goal.device;
    const mh_recipe number = mh_recomputer_next_step(device.core, goal.number, secures);
    if (number == MH_STEP_DONE) return std::nullopt;
    TORCH_CHECK(number != MH_STEP_IMPOSSIBLE,
                "metalheap cannot recompute a tensor, as an earlier try failed halfway. "
                "Set METALHEAP_RECOMPUTE=0");
    Step step{device, device.recipes[number]};
    for (const Recipe::Input& input : step.recipe->inputs) {
      step.storages.emplace_back(input.value < 0 ? HeldStorage() : device.values[input.value].held);
      if (input.value >= 0) ++device.values[input.value].uses;
    }
    for (size_t place = 0; place < step.recipe->outputs.size(); ++place) {
      const mh_value wanted = mh_recomputer_wanted_output(device.core, place);
      step.checksums.push_back(wanted < 0 ? nullptr : device.values[wanted].checksum);
    }
    const mh_value first = step.recipe->inputs[0].value;
    if (step.recipe->writes_in_place() && first >= 0 && mh_recomputer_consume(device.core, first)) {
      step.consumed = {&device, first};
    }
    return step;
  }

  void replay(const Step& step) {
    Values::Device& device = step.device;
    const Recipe& recipe = *step.recipe;
    std::vector<c10::Storage> results;
    const auto finish = c10::make_scope_exit([&] {
      const Values::Turn turn(values_);
      for (const Recipe::Input& input : recipe.inputs) {
        if (input.value >= 0) --device.values[input.value].uses;
      }
      if (results.empty()) return step.consumed ? values_.end(*step.consumed) : void();
      if (step.consumed) values_.unbind(*step.consumed);
      for (size_t place = 0; place < recipe.outputs.size(); ++place) {
        const mh_value wanted = mh_recomputer_wanted_output(device.core, place);
        if (wanted >= 0) values_.put_back({&device, wanted}, results[recipe.outputs[place].place]);
      }
      mh_recomputer_finish_step(device.core);
    });
    TORCH_CHECK(
        values_.backend.can_run(),
        "metalheap cannot recompute a tensor inside a dispatch queue. Set METALHEAP_RECOMPUTE=0");
    results = on_default_stream(recipe.device(), [&] { return run(step); });
  }

  static std::vector<c10::Storage> run(const Step& step) {
    const auto& [device, kept, inputs, checksums, consumed] = step;
    const Recipe& recipe = *kept;
    std::vector<c10::Storage> storages = inputs;
    for (size_t index = 0; index < storages.size(); ++index) {
      const at::Tensor& checksum = recipe.inputs[index].checksum;
      TORCH_CHECK(
          !checksum.defined() || are_equal(checksum, checksum_of(storages[index])),
          "metalheap cannot recompute a tensor: a weight that it was made from has been written "
          "since, through an address that was taken earlier. Set METALHEAP_RECOMPUTE=0");
    }
    if (recipe.writes_in_place() && storages[0] && !consumed) storages[0] = copy_of(storages[0]);
    std::vector<c10::Storage> results = recipe.run(std::move(storages));
    for (size_t place = 0; place < checksums.size(); ++place) {
      if (!checksums[place] || !checksums[place]->defined()) continue;
      TORCH_CHECK(
          are_equal(*checksums[place], checksum_of(results[recipe.outputs[place].place])),
          "metalheap recomputed a tensor and got other bits, so this device's kernels do not "
          "repeat. Set METALHEAP_RECOMPUTE=0, and please report it");
    }
    return results;
  }

  template <typename Body>
  std::vector<c10::Storage> on_default_stream(c10::Device device, const Body& body) {
    if (values_.backend.is_on_default_stream(device)) return body();
    const c10::Stream own = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
    const c10::Stream stream(c10::Stream::DEFAULT, device);
    const c10::StreamGuard guard(stream);
    std::vector<c10::Storage> results = body();
    c10::Event event(device.type());
    event.record(stream);
    event.block(own);
    return results;
  }

  Values& values_;
  // One series of steps at a time. It comes before a turn.
  YieldingMutex mutex_;
  // Within a turn.
  std::map<std::pair<const Traits*, c10::ScalarType>, bool> trials_;
};

}  // namespace metalheap::recompute
