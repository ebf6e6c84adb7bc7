// Asking the core about blocks. The adapter keeps no record of them.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "metalheap.h"

namespace metalheap::cuda {

constexpr size_t kLargestSmallBlock = 1 << 20;

inline void check(mh_status status) {
  TORCH_CHECK(status == MH_OK, "metalheap: ", mh_last_error());
}

template <typename Struct>
Struct read(mh_status (*get)(mh_allocator*, Struct*), mh_allocator* heap) {
  Struct result{};
  result.struct_size = sizeof result;
  check(get(heap, &result));
  return result;
}

struct Block {
  void* address;
  size_t requested;
  mh_stream stream;
  mh_pool pool;
  c10::DeviceIndex device;
  bool has_other_streams = false;

  size_t size() const { return (requested + 511) / 512 * 512; }
};

inline std::optional<Block> find_block(mh_allocator* heap, c10::DeviceIndex device, void* address) {
  mh_block found{};
  found.struct_size = sizeof found;
  if (mh_get_block(heap, address, &found) != MH_OK) return std::nullopt;
  return Block{address,    found.requested, found.stream,
               found.pool, device,          found.has_other_streams != 0};
}

inline std::vector<mh_range> held_ranges(mh_allocator* heap) {
  std::vector<mh_range> ranges;
  const auto collect = [](void* list, const mh_range* range) {
    static_cast<std::vector<mh_range>*>(list)->push_back(*range);
  };
  mh_walk(heap, collect, &ranges);
  return ranges;
}

// Which GPU to ask first about an address, since torch's deleter is not told, and a wrong guess
// costs an error message. It is the last to have had a block in the same 256 MiB of addresses.
class OwnerHints {
 public:
  void note(void* address, c10::DeviceIndex device) {
    at(address).store(static_cast<uint8_t>(device + 1), std::memory_order_relaxed);
  }

  // Negative if no GPU ever had a block there.
  c10::DeviceIndex guess(void* address) {
    return static_cast<c10::DeviceIndex>(at(address).load(std::memory_order_relaxed) - 1);
  }

 private:
  std::atomic<uint8_t>& at(void* address) {
    return owners_[(reinterpret_cast<uintptr_t>(address) >> 28) % owners_.size()];
  }

  std::array<std::atomic<uint8_t>, 1 << 15> owners_{};
};

}  // namespace metalheap::cuda
