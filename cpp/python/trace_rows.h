// Turns an allocator's recorded events into the rows of a trace.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "metalheap.h"
#include "trace.h"

namespace metalheap::trace {

class Rows {
 public:
  Rows(std::vector<std::string> op_names, std::vector<std::string> limit_names)
      : op_names_(std::move(op_names)), limit_names_(std::move(limit_names)) {}

  // Blocks and streams are numbered from 1: addresses compress badly, and spreadsheets round them.
  void add(const mh_event& event) {
    Row row{.op = event.kind, .bytes = static_cast<int64_t>(event.bytes)};
    microseconds_ = std::max(microseconds_, static_cast<int64_t>(event.nanoseconds / 1000));
    switch (event.kind) {
      case MH_EVENT_ALLOC:
        row.id = ids_[event.address] = ++blocks_;
        row.stream = streams_.try_emplace(event.stream, streams_.size()).first->second;
        break;
      case MH_EVENT_FREE:
      case MH_EVENT_OWNER:
      case MH_EVENT_USE: {
        const auto block = ids_.find(event.address);
        if (block == ids_.end()) return;
        row = {.op = event.kind, .id = block->second};
        if (event.kind == MH_EVENT_USE) {
          row.op = event.bytes ? kWrite : kRead;
          row.bytes = static_cast<int64_t>(event.stream);
        }
        if (event.kind == MH_EVENT_FREE) ids_.erase(block);
        break;
      }
      case MH_EVENT_FAILURE:
      case MH_EVENT_LIMIT:
        row.name = limit_names_.at(event.address);
        break;
    }
    if (event.owner) row.owner = event.owner;
    append(row);
  }

  // A row from outside the allocator. Its time is never before that of the row above.
  void add(int64_t op, int64_t bytes, int64_t microseconds, int64_t owner, std::string_view name) {
    microseconds_ = std::max(microseconds_, microseconds);
    append({.op = op, .bytes = bytes, .owner = owner, .name = name});
  }

  size_t text_size() const { return text_.size(); }
  std::string take_text() { return std::exchange(text_, {}); }
  // The owners that are new to the trace. Only Python knows their names.
  std::vector<int64_t> take_unnamed() { return std::exchange(unnamed_, {}); }

 private:
  struct Row {
    int64_t op, id = kMissing, bytes = kMissing, stream = kMissing, owner = kMissing;
    std::string_view name = {};
  };

  void append(const Row& row) {
    if (row.owner > 0 && owners_.insert(row.owner).second) unnamed_.push_back(row.owner);
    text_ += op_names_.at(static_cast<size_t>(row.op));
    for (const int64_t number : {row.id, row.bytes, row.stream, microseconds_, row.owner}) {
      char cell[24] = {','};
      text_.append(cell,
                   number < 0 ? cell + 1 : std::to_chars(cell + 1, std::end(cell), number).ptr);
    }
    text_.append(",").append(row.name).append("\n");
  }

  std::vector<std::string> op_names_, limit_names_;
  std::unordered_map<uint64_t, int64_t> ids_;
  std::unordered_map<mh_stream, int64_t> streams_{{0, 0}};
  std::unordered_set<int64_t> owners_;
  std::vector<int64_t> unnamed_;
  int64_t blocks_ = 0, microseconds_ = 0;
  std::string text_;
};

}  // namespace metalheap::trace
