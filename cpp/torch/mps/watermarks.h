// torch's two watermarks, ratios of the recommended working set, as metalheap's settings.
#pragma once

#include <ATen/mps/MPSAllocatorInterface.h>
#include <metalheap.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>

namespace metalheap::mps {

// Holds only what the user chose. The allocator has the same defaults as torch.
class Watermarks {
 public:
  void take_from(const at::mps::IMPSAllocator& stock) {
    working_set_ = static_cast<double>(stock.getRecommendedMaxMemory());
    high_ = chosen(stock.getHighWatermarkLimit(), kDefaultHigh, "PYTORCH_MPS_HIGH_WATERMARK_RATIO");
    low_ = chosen(stock.getLowWatermarkLimit(), kDefaultLow, "PYTORCH_MPS_LOW_WATERMARK_RATIO");
  }

  // The stock allocator still makes scalars and pinned buffers, and its cap counts our heaps too.
  // So it rises with ours. It never falls with ours, or our cache would make a scalar fail.
  void cap(const at::mps::IMPSAllocator& stock, uint64_t ours) const {
    const double ratio = static_cast<double>(ours) / working_set_;
    stock.setHighWatermarkRatio(ratio > kLargest ? 0 : std::max(ratio, kDefaultHigh));
  }

  void return_to(const at::mps::IMPSAllocator& stock) const {
    stock.setHighWatermarkRatio(0);  // So that it takes any low one.
    if (low_) stock.setLowWatermarkRatio(*low_);
    stock.setHighWatermarkRatio(high_.value_or(kDefaultHigh));
  }

  void set_high(double ratio) {
    TORCH_CHECK(ratio >= 0 && ratio <= kLargest, "invalid high watermark ratio ", ratio);
    high_ = ratio;
  }

  void set_low(double ratio) {
    const double largest = high_.value_or(0) > 0 ? *high_ : kLargest;
    TORCH_CHECK(ratio >= 0 && ratio <= largest, "invalid low watermark ratio ", ratio);
    low_ = ratio;
  }

  // Returns the fields that it has set.
  uint32_t apply_to(mh_settings& settings) const {
    if (high_) settings.hard_limit = bytes(*high_);
    if (low_) settings.low_watermark = bytes(*low_);
    return (high_ ? MH_SETTING_HARD_LIMIT : 0) | (low_ ? MH_SETTING_LOW_WATERMARK : 0);
  }

  // A low watermark of 0 turns off torch's commit after each graph.
  bool commits_after_graphs() const { return low_ != 0.0; }

 private:
  static constexpr double kDefaultHigh = 1.7, kDefaultLow = 1.4, kLargest = 2.0;

  uint64_t bytes(double ratio) const {
    if (ratio == 0) return MH_UNLIMITED;
    return std::max<uint64_t>(1, static_cast<uint64_t>(ratio * working_set_));
  }

  std::optional<double> chosen(size_t limit, double standard, const char* variable) const {
    if (limit == SIZE_MAX) return 0.0;
    if (limit == bytes(standard) && !std::getenv(variable)) return std::nullopt;
    // Half a byte more, so that the ratio gives the same limit again.
    return std::min((static_cast<double>(limit) + 0.5) / working_set_, kLargest);
  }

  double working_set_ = 0;
  std::optional<double> high_, low_;
};

}  // namespace metalheap::mps
