// Tells from the stack on whose behalf a tensor's address is being taken.
#pragma once

#include <dlfcn.h>

#include <bit>
#include <map>
#include <span>

#include "../operators/observer.h"
#include "frames.h"
#include "python_callers.h"

namespace metalheap::addresses {

class Callers {
 public:
  // Never destroyed. Make it after mh_create.
  static Callers& all() {
    static auto& callers = *new Callers;
    return callers;
  }

  // The present caller, and any that comes the same way through torch, takes no address.
  void learn_harmless() {
    const Way way = way_here();
    const std::lock_guard lock(mutex_);
    reasons_[way.returns] = nullptr;
  }

  // Whether the caller lies as deep in torch's own code as only a kernel does.
  bool is_kernel() {
    const Way way = way_here();
    return !way.has_bindings && !way.has_left_torch;
  }

  // Whether only torch's own code lies between here and that call of an operator.
  [[gnu::noinline]] bool is_torch_up_to(const observer::Operator& call, const void* site) {
    const auto top = reinterpret_cast<uintptr_t>(call.place_on_stack());
    const auto bottom = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    const uintptr_t key =
        (reinterpret_cast<uintptr_t>(site) * 31 + reinterpret_cast<uintptr_t>(call.name())) * 31 +
        (top - bottom);
    if (is_known(key, top, top - bottom)) return true;

    Path path{.depth = top - bottom};
    bool is_torch = false, can_recognise = true;
    unwind([&](const Frame& frame) {
      if (frame.stack > top) return !(is_torch = true);
      if (frame.role > Library::Role::kThreadPool) return false;
      const uintptr_t slot = frame.stack - sizeof(void*);
      if (slot <= bottom) return true;
      // Not every processor keeps a return address there.
      can_recognise = can_recognise && *reinterpret_cast<const void* const*>(slot) == frame.code &&
                      path.add(top - slot);
      return true;
    });
    if (is_torch && can_recognise) {
      path.digest = path.digest_below(top);
      const std::lock_guard lock(mutex_);
      paths_.emplace(key, path);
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
    if (way.has_bindings) return PythonCallers::pin_reason();
    if (way.has_left_torch) return way.caller ? way.caller->pin_reason.c_str() : kToOtherCode;
    // Finding a function's name takes a millisecond.
    const bool is_harmless = std::ranges::any_of(way.returns, is_in_harmless_function);
    const std::lock_guard lock(mutex_);
    return reasons_[way.returns] = is_harmless ? nullptr : "used by torch outside an operator";
  }

 private:
  static constexpr const char* kToOtherCode = "handed to code that is in no library";

  // A function that only looks at a storage does so by way of fewer calls than this. An operator's
  // kernel lies deeper.
  static constexpr size_t kLongestWay = 4;

  // The innermost of the calls in torch's own code that have led here.
  struct Way {
    std::array<const void*, kLongestWay> returns = {};
    size_t length = 0;
    bool has_bindings = false;
    // Whoever called torch is within them.
    bool has_left_torch = false;
    const Library* caller = nullptr;

    bool add(const Frame& frame) {
      const Library::Role role = frame.role;
      if (role == Library::Role::kAdapter) return true;
      if (role == Library::Role::kThreadPool) return false;
      if (role > Library::Role::kTorchPython) {
        caller = frame.library;
        return !(has_left_torch = true);
      }
      has_bindings |= role == Library::Role::kTorchPython;
      returns[length++] = frame.code;
      return length < kLongestWay;
    }
  };

  // The places of return addresses, in words below the operator. Unwinding takes microseconds, and
  // finding a path's addresses all in their places again takes nanoseconds.
  struct Path {
    size_t depth;
    uint64_t digest = 0;
    uint16_t length = 0;
    std::array<uint16_t, 47> places = {};

    bool add(size_t distance) {
      if (length == places.size() || distance / sizeof(void*) > UINT16_MAX) return false;
      places[length++] = distance / sizeof(void*);
      return true;
    }

    uint64_t digest_below(uintptr_t top) const {
      uint64_t mixed = 0;
      for (const uint16_t place : std::span(places).first(length)) {
        mixed =
            std::rotl(mixed, 27) * 0x9E3779B97F4A7C15 + reinterpret_cast<uintptr_t*>(top)[-place];
      }
      return mixed;
    }
  };

  Callers() { Libraries::all(); }

  Way way_here() { return frames_.walk<Way>(); }

  bool is_known(uintptr_t key, uintptr_t top, size_t depth) {
    const auto is_here = [=](const Path& path) {
      return path.depth == depth && path.digest == path.digest_below(top);
    };
    if (recent_.find(key, is_here)) return true;
    const std::lock_guard lock(mutex_);
    const auto [first, last] = paths_.equal_range(key);
    const auto found =
        std::find_if(first, last, [&](const auto& each) { return is_here(each.second); });
    if (found != last) recent_.put(key, found->second);
    return found != last;
  }

  // Autograd asks whether it may add to a gradient in place, and DDP whether one is in its bucket.
  static bool is_in_harmless_function(const void* code) {
    Dl_info symbol{};
    const std::string_view name = dladdr(code, &symbol) && symbol.dli_sname ? symbol.dli_sname : "";
    return name.starts_with("_ZN5torch8autograd11InputBuffer3add") ||
           name.starts_with("_ZN4c10d7Reducer");
  }

  KnownFrames frames_;
  Lookaside<Path, 13> recent_;
  ForkSafeMutex mutex_;
  std::unordered_multimap<uintptr_t, Path> paths_;
  std::map<std::array<const void*, kLongestWay>, const char*> reasons_;
};

}  // namespace metalheap::addresses
