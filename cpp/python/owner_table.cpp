#include "owner_table.h"

#include <algorithm>
#include <mutex>
#include <type_traits>

namespace metalheap::explain {

std::string Description::place() const {
  const std::string full = full_place();
  return full.substr(full.rfind('/') + 1);
}

std::string Description::full_place() const {
  if (stack.empty()) return "";
  return stack[place_index].file + ":" + std::to_string(stack[place_index].number);
}

OwnerTable& OwnerTable::shared() {
  static auto* table = new OwnerTable;
  return *table;
}

void OwnerTable::configure(SourceLines::Rules rules,
                           std::unordered_map<const void*, Landmark> landmarks) {
  const std::lock_guard lock(mutex_);
  lines_.set_rules(std::move(rules));
  landmarks_.assign(landmarks.begin(), landmarks.end());
}

void OwnerTable::stop_reading_frames() {
  const std::lock_guard lock(mutex_);
  can_read_frames_ = false;
}

void OwnerTable::name_module(const void* module, std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (name.empty()) {
    module_names_.erase(module);
  } else {
    module_names_[module] = name;
  }
}

mh_owner OwnerTable::current(const Activity& activity) {
  const std::lock_guard lock(mutex_);
  Record record;
  const bool is_users = read_frames(activity.forward ? activity.outer_frame : nullptr, record);
  // Code of the user's that the backward pass runs, such as a hook, answers for itself.
  if (activity.forward && !is_users) {
    const Texts::Number module = record.module;
    record = record_of(activity.forward);
    if (module) record.module = module;
  }
  record.operator_name = texts_.number_of(activity.operator_name);
  record.is_in_pass = activity.is_in_pass;
  if (activity.accumulates_gradient) {
    record.role = Role::kGradient;
  } else if (activity.is_backward || (activity.builds_graph && record.role == Role::kOther)) {
    if (!record.is_in_optimiser || activity.is_backward) record.role = Role::kActivation;
  }
  return number_of(record);
}

const void* OwnerTable::innermost_frame() {
  const std::lock_guard lock(mutex_);
  return can_read_frames_ ? PythonFrame::innermost().identity() : nullptr;
}

mh_owner OwnerTable::recast(mh_owner owner, Role role, std::optional<std::string_view> module) {
  const std::lock_guard lock(mutex_);
  Record record = record_of(owner);
  record.role = role;
  if (module) record.module = texts_.number_of(*module);
  return number_of(record);
}

Role OwnerTable::role_of(mh_owner owner) {
  const std::lock_guard lock(mutex_);
  return record_of(owner).role;
}

Description OwnerTable::describe(mh_owner owner) {
  const std::lock_guard lock(mutex_);
  const Record& record = record_of(owner);
  Description description{
      {},          record.place_index,     texts_[record.module], texts_[record.operator_name],
      record.role, record.is_in_optimiser, record.is_in_pass};
  for (const SourceLines::Number line : record.stack) {
    if (line) description.stack.push_back(lines_[line]);
  }
  return description;
}

bool OwnerTable::read_frames(const void* outer, Record& record) {
  if (!can_read_frames_) return false;
  size_t count = 0, users = 0;
  bool has_landmark = false;
  const PythonFrame innermost = PythonFrame::innermost();
  for (auto frame = innermost; frame && frame.identity() != outer; frame = frame.caller()) {
    if (!has_landmark) {
      for (const auto& [code, landmark] : landmarks_) {
        if (code != frame.code()) continue;
        note(landmark, frame, record);
        has_landmark = true;
      }
    }
    if (users == kUserLines) {
      if (has_landmark) break;
      continue;
    }
    const Origin origin = lines_.origin_of(frame);
    if (origin == Origin::kUser && users++ == 0) record.place_index = count;
    if (origin == Origin::kUser ||
        (origin == Origin::kPackage && !users && count < kPackageLines)) {
      record.stack[count++] = lines_.number_of(frame);
    }
  }
  if (count == 0 && innermost && !outer) record.stack[0] = lines_.number_of(innermost);
  return users > 0;
}

void OwnerTable::note(Landmark landmark, const PythonFrame& frame, Record& record) {
  if (landmark == Landmark::kOptimiserStep) {
    record.is_in_optimiser = true;
    return;
  }
  record.role = landmark == Landmark::kModuleCall ? Role::kActivation : Role::kWeight;
  PyObject* module = landmark == Landmark::kParameterCopy ? nullptr : frame.first_argument();
  if (!module) return;
  const auto named = module_names_.find(module);
  record.module = named != module_names_.end() ? texts_.number_of(named->second)
                                               : texts_.number_of(Py_TYPE(module)->tp_name);
}

mh_owner OwnerTable::number_of(const Record& record) {
  if (const auto found = numbers_.find(record); found != numbers_.end()) return found->second;
  if (records_.size() > MH_LARGEST_OWNER) return 0;
  records_.push_back(record);
  return numbers_[record] = records_.size() - 1;
}

const OwnerTable::Record& OwnerTable::record_of(mh_owner owner) const {
  return records_[owner < records_.size() ? owner : 0];
}

size_t OwnerTable::Hash::operator()(const Record& record) const {
  static_assert(std::has_unique_object_representations_v<Record>);
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(&record), sizeof record});
}

}  // namespace metalheap::explain
