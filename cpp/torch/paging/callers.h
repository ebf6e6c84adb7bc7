// Tells from the stack on whose behalf a tensor's address is being taken.
#pragma once

#include <unwind.h>

#include <map>
#include <unordered_map>

#include "libraries.h"

namespace metalheap::paging {

class Callers {
 public:
  // The present caller, and any that comes the same way through torch, takes no address.
  void learn_harmless() {
    const Way way = way_here();
    const std::lock_guard lock(mutex_);
    reasons_[way.returns] = nullptr;
  }

  // Whether only torch's own code lies between here and the frame that holds `object`.
  [[gnu::noinline]] bool is_torch_up_to(const void* object, const void* site) {
    const auto top = reinterpret_cast<uintptr_t>(object);
    const auto bottom = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    const uintptr_t key = reinterpret_cast<uintptr_t>(site) * 31 + (top - bottom);
    if (is_known(key, top, top - bottom)) return true;

    Path path{top - bottom, {}};
    bool is_torch = false, can_recognise = true;
    walk([&](const Frame& frame) {
      if (frame.stack > top) return !(is_torch = true);
      if (role_of(frame) != Library::Role::kTorch) return false;
      const uintptr_t slot = frame.stack - sizeof(void*);
      if (slot <= bottom) return true;
      // Not every processor keeps a return address there.
      can_recognise &= *reinterpret_cast<const void* const*>(slot) == frame.code;
      path.returns.emplace_back(top - slot, frame.code);
      return true;
    });
    if (is_torch && can_recognise) {
      const std::lock_guard lock(mutex_);
      paths_.emplace(key, std::move(path));
    }
    return is_torch;
  }

  // Why the tensor must now stay where it is. Null if the caller is known not to want its address.
  const char* pin_reason() {
    const Way way = way_here();
    {
      const std::lock_guard lock(mutex_);
      const auto found = reasons_.find(way.returns);
      if (found != reasons_.end()) return found->second;
    }
    if (way.has_bindings) return kToPython;
    if (way.caller) return way.caller->pin_reason.c_str();
    // Finding a function's name takes a millisecond.
    const bool is_harmless = std::ranges::any_of(way.returns, is_in_harmless_function);
    const std::lock_guard lock(mutex_);
    return reasons_[way.returns] = is_harmless ? nullptr : "used by torch outside an operator";
  }

  // The innermost that is running on this thread, or null.
  static const Library* running_extension() {
    const Library* found = nullptr;
    walk([&](const Frame& frame) {
      if (role_of(frame) == Library::Role::kExtension) found = Libraries::all().at(frame.code);
      return !found;
    });
    return found;
  }

  static constexpr const char* kToPython = "handed to Python by address";

 private:
  // A function that only looks at a storage does so by way of fewer calls than this. An operator's
  // kernel lies deeper.
  static constexpr size_t kLongestWay = 4;

  // The innermost of the calls in torch's own code that have led here.
  struct Way {
    std::vector<const void*> returns;
    bool has_bindings = false;
    // Whoever called torch, if that is within them.
    const Library* caller = nullptr;
  };

  struct Frame {
    const void* code;
    uintptr_t stack;  // Its lowest address.
  };

  // Return addresses, by how far below the operator they lie. Unwinding takes microseconds, and
  // finding a path's addresses all in their places again takes nanoseconds.
  struct Path {
    size_t depth;
    std::vector<std::pair<size_t, const void*>> returns;
  };

  // From the innermost frame, while `visit` returns true.
  template <typename Visit>
  static void walk(Visit visit) {
    const auto step = [](_Unwind_Context* context, void* visit) {
      const Frame frame{reinterpret_cast<void*>(_Unwind_GetIP(context)),
                        _Unwind_GetCFA(context)};
      return (*static_cast<Visit*>(visit))(frame) ? _URC_NO_REASON : _URC_END_OF_STACK;
    };
    _Unwind_Backtrace(step, &visit);
  }

  static Library::Role role_of(const Frame& frame) {
    const Library* library = Libraries::all().at(frame.code);
    return library ? library->role : Library::Role::kOther;
  }

  bool is_known(uintptr_t key, uintptr_t top, size_t depth) {
    const std::lock_guard lock(mutex_);
    const auto [first, last] = paths_.equal_range(key);
    return std::any_of(first, last, [&](const auto& entry) {
      return entry.second.depth == depth &&
             std::ranges::all_of(entry.second.returns, [top](const auto& each) {
               return *reinterpret_cast<const void* const*>(top - each.first) == each.second;
             });
    });
  }

  Way way_here() const {
    Way way;
    walk([&](const Frame& frame) {
      const Library* library = Libraries::all().at(frame.code);
      if (!library || library->role > Library::Role::kTorchPython) {
        way.caller = library;
        return false;
      }
      way.has_bindings |= library->role == Library::Role::kTorchPython;
      if (library->start != own_start_) way.returns.push_back(frame.code);
      return way.returns.size() < kLongestWay;
    });
    return way;
  }

  // Autograd asks whether it may add to a gradient in place, and DDP whether one is in its bucket.
  static bool is_in_harmless_function(const void* code) {
    Dl_info symbol{};
    const std::string_view name = dladdr(code, &symbol) && symbol.dli_sname ? symbol.dli_sname : "";
    return name.starts_with("_ZN5torch8autograd11InputBuffer3add") ||
           name.starts_with("_ZN4c10d7Reducer");
  }

  const uintptr_t own_start_ = Libraries::all().at(reinterpret_cast<void*>(&role_of))->start;
  ForkSafeMutex mutex_;
  std::unordered_multimap<uintptr_t, Path> paths_;
  std::map<std::vector<const void*>, const char*> reasons_;
};

}  // namespace metalheap::paging
