// What each owner's number means. Any thread may call it, and it never takes the GIL.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "../torch/common/fork_safe_mutex.h"
#include "../torch/owners/link.h"
#include "source_lines.h"

namespace metalheap::explain {

enum class Role : uint8_t { kOther, kWeight, kGradient, kOptimiserState, kActivation, kShared };

inline constexpr std::array kRoleNames = {"other",           "weight",     "gradient",
                                          "optimiser state", "activation", "shared memory"};

// A function of torch's that tells, by being on the stack, what a block is for.
enum class Landmark {
  kModuleCall,        // Its first argument is the module.
  kModuleConversion,  // The same.
  kParameterCopy,
  kOptimiserStep
};

struct Description {
  // From the innermost.
  std::vector<SourceLines::Line> stack;
  // Which of those is the place, if there are any.
  size_t place_index = 0;
  std::string module, operator_name;
  Role role = Role::kOther;
  bool is_in_optimiser = false;
  // As in Activity.
  bool is_in_pass = false;

  // "file.py:LINE", or empty.
  std::string place() const;
  // The same with the whole path, which tells files of one name apart.
  std::string full_place() const;
};

class OwnerTable {
 public:
  // Never destroyed, as blocks are made during exit too.
  static OwnerTable& shared();

  // The caller keeps the code objects alive.
  void configure(SourceLines::Rules rules, std::unordered_map<const void*, Landmark> landmarks);
  // For good: once Python shuts down, it frees the frames of threads that still run.
  void stop_reading_frames();
  // An empty name forgets the module, which then goes by its class.
  void name_module(const void* module, std::string_view name);

  // For a block that this thread is making.
  mh_owner current(const Activity& activity);
  const void* innermost_frame();
  // The same line and operator in another role, and in another module if one is given.
  mh_owner recast(mh_owner owner, Role role, std::optional<std::string_view> module = {});
  Role role_of(mh_owner owner);
  // A number that was never given out is unknown, like 0.
  Description describe(mh_owner owner);

 private:
  // A stack has up to this many of the user's lines, after those of the package that they called.
  static constexpr size_t kUserLines = 4, kPackageLines = 2;

  struct Record {
    std::array<SourceLines::Number, kPackageLines + kUserLines> stack{};
    Texts::Number module = 0, operator_name = 0;
    uint8_t place_index = 0;
    Role role = Role::kOther;
    bool is_in_optimiser = false, is_in_pass = false;
    bool operator==(const Record&) const = default;
  };

  struct Hash {
    size_t operator()(const Record& record) const;
  };

  // Reads the frames inside `outer`, and returns whether any of them is the user's.
  bool read_frames(const void* outer, Record& record);
  void note(Landmark landmark, const PythonFrame& frame, Record& record);
  mh_owner number_of(const Record& record);
  const Record& record_of(mh_owner owner) const;

  ForkSafeMutex mutex_;
  bool can_read_frames_ = true;
  Texts texts_;
  SourceLines lines_;
  std::vector<std::pair<const void*, Landmark>> landmarks_;
  std::unordered_map<const void*, std::string> module_names_;
  std::vector<Record> records_{Record()};
  std::unordered_map<Record, mh_owner, Hash> numbers_{{Record(), 0}};
};

}  // namespace metalheap::explain
