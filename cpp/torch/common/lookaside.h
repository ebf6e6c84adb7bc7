// A cache that any thread reads without a lock, in front of records that are never destroyed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace metalheap {

template <typename Record, int kBits>
class Lookaside {
 public:
  // Keys share slots, so the caller checks each record that may be the one.
  template <typename Check>
  const Record* find(uintptr_t key, const Check& is_wanted) const {
    for (const size_t place : {index(key), index(key) ^ 1}) {
      const Record* record = slots_[place].load(std::memory_order_acquire);
      if (record && is_wanted(*record)) return record;
    }
    return nullptr;
  }

  // The record that it displaces gets a second chance.
  void put(uintptr_t key, const Record& record) {
    const Record* earlier = slots_[index(key)].exchange(&record, std::memory_order_acq_rel);
    if (earlier && earlier != &record)
      slots_[index(key) ^ 1].store(earlier, std::memory_order_release);
  }

 private:
  static size_t index(uintptr_t key) { return key * 0x9E3779B97F4A7C15 >> (64 - kBits); }

  std::array<std::atomic<const Record*>, 1 << kBits> slots_{};
};

}  // namespace metalheap
