// Tells which Python code is taking an address.
#pragma once

#include <algorithm>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "../common/fork_safe_mutex.h"
#include "metalheap_python.h"

namespace metalheap::addresses {

class PythonCallers {
 public:
  static inline mh_python_frame find_frame = [](const char** place) -> const void* {
    if (place) *place = "";
    return nullptr;
  };

  static const void* frame() { return find_frame(nullptr); }

  // As "file:function".
  static std::string_view place() {
    const char* found;
    find_frame(&found);
    return found;
  }

  // Why a tensor must stay, now that Python has its address. Null if the caller does not keep it.
  static const char* pin_reason() {
    std::string_view file = place();
    if (std::ranges::any_of(kGlances, [&](auto glance) { return file.ends_with(glance); })) {
      return nullptr;
    }
    file = file.substr(0, file.rfind(':'));
    const size_t packages = file.rfind(kPackages);
    file.remove_prefix(packages != file.npos ? packages + kPackages.size() : file.rfind('/') + 1);
    static auto& mutex = *new ForkSafeMutex;
    static auto& reasons = *new std::set<std::string>;
    const std::lock_guard lock(mutex);
    const std::string where = file.empty() ? "" : ", in " + std::string(file);
    return reasons.insert("handed to Python by address" + where).first->c_str();
  }

 private:
  static constexpr std::string_view kPackages = "-packages/";

  // torch.compile asks whether a tensor has an address, and how that is aligned, which no move
  // changes. A custom operator's check for aliases only compares addresses.
  static constexpr std::string_view kGlances[] = {
      "/torch/_dynamo/utils.py:clone_input",
      "/torch/_dynamo/utils.py:skip_frame_if_in_functorch_mode",
      "/torch/_inductor/utils.py:copy_misaligned_inputs",
      "/torch/_inductor/utils.py:remove_unaligned_input_idxs",
      "/torch/_library/utils.py:_c_check_aliasing_constraint"};
};

}  // namespace metalheap::addresses
