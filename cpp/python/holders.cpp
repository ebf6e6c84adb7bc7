#include "holders.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include "shared_ledger.h"

namespace metalheap::explain {
namespace {

// For one line. Less is a log of losses, or the like.
constexpr uint64_t kSmallestGrowth = 16 << 10;
constexpr uint64_t kFewestSteps = 4;
constexpr size_t kLinesInMessage = 3;

bool is_telling(const mh_trend& trend, const Description& owner) {
  // Building a model, an optimiser's first step and one pass all make many blocks, and keep them.
  const bool keeps_by_design =
      owner.role == Role::kWeight || owner.is_in_optimiser || owner.is_in_pass;
  if (keeps_by_design && trend.steps < kFewestSteps) return false;
  if (trend.kind != MH_TREND_SWELLS) return true;
  // Otherwise it is a batch whose size rises. An array of NumPy's comes with no operator.
  const bool is_array = owner.operator_name.empty() && !owner.stack.empty();
  return joins(owner.operator_name) || (is_array && owner.role != Role::kShared);
}

void keep_telling(std::vector<Holder>& holders, mh_trend mh_holder::* which) {
  std::map<std::string, uint64_t> by_place;
  for (auto& [counts, owner] : holders) {
    if (!is_telling(counts.*which, owner)) counts.*which = {};
    by_place[owner.full_place()] += (counts.*which).bytes;
  }
  for (auto& [counts, owner] : holders) {
    if (by_place[owner.full_place()] < kSmallestGrowth) counts.*which = {};
  }
}

std::string as_size(uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  double value = bytes / 1024.0;
  const char* unit = "KMGTPE";
  for (; value >= 1024; value /= 1024) ++unit;
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %ciB", value, *unit);
  return text;
}

// The lines that hold most, each with the role, operator and module of its largest part.
std::string largest_lines(const std::vector<Holder>& holders, bool is_growth) {
  struct Line {
    mh_holding total;
    uint64_t largest;
    const Description* owner;
  };
  std::map<std::string, Line> by_place;
  for (const auto& [counts, owner] : holders) {
    const uint64_t bytes = is_growth ? counts.trend.bytes : counts.now.bytes;
    const uint64_t blocks = is_growth ? counts.trend.blocks : counts.now.blocks;
    if (bytes == 0) continue;
    Line& line = by_place[owner.full_place()];
    line.total = {line.total.bytes + bytes, line.total.blocks + blocks};
    if (bytes > line.largest) line = {line.total, bytes, &owner};
  }
  std::vector<Line> lines;
  for (const auto& [place, line] : by_place) lines.push_back(line);
  std::ranges::stable_sort(lines, std::greater(), [](const Line& it) { return it.total.bytes; });
  lines.resize(std::min(lines.size(), kLinesInMessage));

  std::string text;
  for (const auto& [total, largest, owner] : lines) {
    text += "\n  " + (owner->stack.empty() ? "unknown" : owner->place()) + "  " +
            as_size(total.bytes) + " in " + std::to_string(total.blocks) +
            (total.blocks == 1 ? " block" : " blocks") +
            (largest < total.bytes ? ", of which the largest part is" : "") + "\n    " +
            kRoleNames[static_cast<size_t>(owner->role)];
    for (const std::string* detail : {&owner->operator_name, &owner->module}) {
      if (!detail->empty()) text += ", " + *detail;
    }
  }
  return text;
}

}  // namespace

std::vector<Holder> holders_of(mh_allocator* heap) {
  return holders_of(heap, [](mh_owner owner) { return OwnerTable::shared().describe(owner); });
}

std::vector<Holder> holders_of(mh_allocator* heap, const Describe& describe) {
  struct Walk {
    const Describe& describe;
    std::vector<Holder> holders = {};
    bool has_failed = false;
  } walk{describe};
  // No exception may pass through the core.
  const auto keep = [](void* context, const mh_holder* holder) {
    Walk& walk = *static_cast<Walk*>(context);
    try {
      walk.holders.push_back({*holder, walk.describe(holder->owner)});
    } catch (const std::bad_alloc&) {
      walk.has_failed = true;
    }
  };
  mh_walk_holders(heap, keep, &walk);
  if (walk.has_failed) throw std::bad_alloc();
  keep_telling(walk.holders, &mh_holder::trend);
  keep_telling(walk.holders, &mh_holder::recent_trend);
  return std::move(walk.holders);
}

bool joins(std::string_view operator_name) {
  // transformers' Trainer joins tensors of different lengths by copying them into a new_full.
  constexpr std::string_view kJoining[] = {
      "aten::cat",       "aten::concat",  "aten::concatenate", "aten::stack",
      "aten::hstack",    "aten::vstack",  "aten::dstack",      "aten::column_stack",
      "aten::row_stack", "aten::resize_", "aten::new_full"};
  return std::ranges::find(kJoining, operator_name) != std::end(kJoining);
}

std::string describe_holders(mh_allocator* heap) {
  std::vector<Holder> holders = holders_of(heap);
  const std::string largest = largest_lines(holders, false);
  if (largest.empty()) return "";
  if (mh_allocator* ledger = SharedLedger::heap()) {
    std::ranges::move(holders_of(ledger), std::back_inserter(holders));
  }
  const std::string growing = largest_lines(holders, true);
  return (growing.empty() ? "No one line keeps growing." : "What keeps growing:" + growing) +
         "\nThe largest holders:" + largest + "\nmetalheap.explain() says more.";
}

}  // namespace metalheap::explain
