// Walking this thread's stack.
#pragma once

#include <unwind.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "../common/lookaside.h"
#include "libraries.h"

namespace metalheap::addresses {

struct Frame {
  const void* code;
  uintptr_t stack;  // Its lowest address.
  const Library* library;
  Library::Role role = library ? library->role : Library::Role::kOther;
};

// From the innermost frame, while `visit` returns true. It takes microseconds.
template <typename Visit>
void unwind(Visit visit) {
  const auto step = [](_Unwind_Context* context, void* visit) {
    const auto* code = reinterpret_cast<const void*>(_Unwind_GetIP(context));
    const Frame frame{code, _Unwind_GetCFA(context), Libraries::all().at(code)};
    return (*static_cast<Visit*>(visit))(frame) ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(step, &visit);
}

// The same in nanoseconds, by the sizes of frames that have been unwound before.
class KnownFrames {
 public:
  // Gives `result` each frame from the caller's, while its `add` returns true.
  template <typename Result>
  [[gnu::noinline]] Result walk() {
    const void* const caller = __builtin_return_address(0);
    const auto base = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    // How far above this frame's base its caller's frame begins.
    static std::atomic<uintptr_t> gap = 0;
    Result result;
    if (gap > 0 && recognise(caller, base + gap, result)) return result;

    result = {};
    std::vector<Frame> frames;
    unwind([&](const Frame& frame) {
      if (frames.empty() && frame.code != caller) return true;
      return result.add(frames.emplace_back(frame));
    });
    if (!frames.empty()) gap = frames[0].stack - base;
    for (size_t index = 0; index < frames.size(); ++index) {
      remember(frames[index], index + 1 < frames.size() ? &frames[index + 1] : nullptr);
    }
    return result;
  }

 private:
  struct Shape {
    const void* code;
    const Library* library;
    Library::Role role;
    // Both 0 until the frame above has been seen too.
    uint32_t size, return_offset;

    bool operator==(const Shape&) const = default;
  };

  // A frame whose size varies leads to an address that is not known, and so to unwinding.
  template <typename Result>
  bool recognise(const void* code, uintptr_t stack, Result& result) {
    while (true) {
      const Shape* shape = find(code);
      if (!shape) return false;
      if (!result.add({code, stack, shape->library, shape->role})) return true;
      if (shape->size == 0) return false;
      code = *reinterpret_cast<const void* const*>(stack + shape->return_offset);
      stack += shape->size;
    }
  }

  void remember(const Frame& frame, const Frame* above) {
    Shape shape{frame.code, frame.library, frame.role, 0, 0};
    const uint32_t size = above ? above->stack - frame.stack : 0;
    // A return address is at one end of its frame or the other, by the processor.
    for (const uint32_t offset : {size - 8, 8u}) {
      if (shape.size > 0 || offset >= size) continue;
      if (*reinterpret_cast<const void* const*>(frame.stack + offset) != above->code) continue;
      shape = {frame.code, frame.library, frame.role, size, offset};
    }
    const std::lock_guard lock(mutex_);
    const auto [first, last] = shapes_.equal_range(frame.code);
    auto known = std::find_if(first, last, [&](const auto& each) {
      return above ? each.second == shape : each.second.library == shape.library;
    });
    if (known == last) known = shapes_.emplace(frame.code, shape);
    if (above || !find(frame.code))
      recent_.put(reinterpret_cast<uintptr_t>(frame.code), known->second);
  }

  const Shape* find(const void* code) const {
    return recent_.find(reinterpret_cast<uintptr_t>(code),
                        [code](const Shape& each) { return each.code == code; });
  }

  Lookaside<Shape, 14> recent_;
  ForkSafeMutex mutex_;
  std::unordered_multimap<const void*, Shape> shapes_;
};

}  // namespace metalheap::addresses
