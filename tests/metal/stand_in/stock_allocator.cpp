// A stand-in for torch's singleton, with its name, its 16 bytes and its checks, but no cache.
#include <ATen/mps/MPSAllocatorInterface.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "gpu.h"

namespace {

struct Block {
  size_t size;
  id_t id;
  std::vector<int64_t> shape;
};

struct Stock {
  std::recursive_mutex mutex;
  std::map<const void*, Block> blocks;
  c10::CachingAllocator::Stat bytes;
  id_t last_id = 0;
  double high = 0, low = 0;

  Stock() {
    const auto read = [](const char* name, double standard) {
      return std::getenv(name) ? std::atof(std::getenv(name)) : standard;
    };
    set_high(read("PYTORCH_MPS_HIGH_WATERMARK_RATIO", 1.7));
    set_low(read("PYTORCH_MPS_LOW_WATERMARK_RATIO", 1.4));
  }

  void set_high(double ratio) {
    TORCH_CHECK(ratio >= 0 && ratio <= 2, "invalid high watermark ratio ", ratio);
    high = ratio;
  }

  void set_low(double ratio) {
    TORCH_CHECK(ratio >= 0 && ratio <= (high ? high : 2), "invalid low watermark ratio ", ratio);
    low = ratio;
  }

  Block* find(const void* buffer) {
    const std::lock_guard lock(mutex);
    const auto entry = blocks.find(buffer);
    return entry == blocks.end() ? nullptr : &entry->second;
  }
};

Stock& stock() {
  static auto* const stock = new Stock;
  return *stock;
}

size_t limit(double ratio) { return ratio ? size_t(ratio * mh_stand_in_working_set()) : SIZE_MAX; }

void release(void* buffer) {
  if (!buffer) return;
  const std::lock_guard lock(stock().mutex);
  TORCH_INTERNAL_ASSERT(stock().find(buffer), "the stock allocator was given a foreign buffer");
  stock().bytes.decrease(stock().find(buffer)->size);
  stock().blocks.erase(buffer);
  mh_stand_in_release(buffer);
}

c10::DataPtr make(size_t size) {
  const std::lock_guard lock(stock().mutex);
  void* buffer = nullptr;
  if (size > 0) {
    const bool is_broken = std::getenv("METAL_STAND_IN_STOCK_FAILS");
    TORCH_CHECK(!is_broken && mh_stand_in_allocated_size() + size <= limit(stock().high),
                "MPS backend out of memory (stock)");
    buffer = mh_stand_in_make_buffer(size);
    stock().blocks[buffer] = {size, ++stock().last_id, {}};
    stock().bytes.increase(size);
  }
  return {buffer, buffer, &release, {c10::DeviceType::MPS, 0}};
}

}  // namespace

namespace at::mps {

struct MPSAllocator : IMPSAllocator {
  uint32_t usage = 2;

  DataPtr allocate(size_t size) override {
    TORCH_INTERNAL_ASSERT(usage == 2, "the stock allocator was called on a damaged object");
    return make(size);
  }
  DeleterFnPtr raw_deleter() const override { return &release; }
  DataPtr allocScalarBufferWithValue(void* value, size_t size) const override {
    auto data = make(size);
    std::memcpy(mh_stand_in_contents(data.get()), value, size);
    return data;
  }
  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "stock copy"); }

  ssize_t getUnalignedBufferSize(const void* buffer) const override {
    return stock().find(buffer) ? ssize_t(stock().find(buffer)->size) : -1;
  }
  id_t getBufferId(const void* buffer) const override {
    return stock().find(buffer) ? stock().find(buffer)->id : 0;
  }
  IntArrayRef getBufferShape(const void* buffer) const override {
    return stock().find(buffer) ? IntArrayRef(stock().find(buffer)->shape) : IntArrayRef();
  }
  void setBufferShape(const void* buffer, const IntArrayRef& shape) const override {
    TORCH_CHECK(stock().find(buffer), "failed to find the buffer");
    stock().find(buffer)->shape = shape.vec();
  }
  bool isSharedBuffer(const void* buffer) const override { return stock().find(buffer); }
  std::pair<const void*, uint32_t> getSharedBufferPtr(const void* buffer) const override {
    if (!stock().find(buffer)) return {nullptr, 0};
    return {mh_stand_in_contents(buffer), mh_stand_in_retain_count(buffer)};
  }
  Storage getHostAliasStorage(const Storage& storage) const override {
    TORCH_CHECK(stock().find(storage.data()), "storage was not allocated by the MPSAllocator");
    DataPtr alias(mh_stand_in_contents(storage.data()), DeviceType::CPU);
    return {Storage::use_byte_size_t(), storage.nbytes(), std::move(alias)};
  }

  void recordStream(const DataPtr&, Stream) override {}
  bool recordEvents(ArrayRef<const void*> buffers) const override {
    return std::ranges::any_of(buffers, [](const void* buffer) { return stock().find(buffer); });
  }
  bool waitForEvents(ArrayRef<const void*>) const override { return false; }
  void freeInactiveBuffers() const override {}
  void emptyCache(c10::MempoolId_t) override { wait_for_every_stream(); }

  void setLowWatermarkRatio(double ratio) const override { stock().set_low(ratio); }
  void setHighWatermarkRatio(double ratio) const override { stock().set_high(ratio); }
  size_t getLowWatermarkLimit() const override { return limit(stock().low); }
  size_t getHighWatermarkLimit() const override { return limit(stock().high); }
  ssize_t getLowWatermarkValue() const override {
    return ssize_t(limit(stock().low) - mh_stand_in_allocated_size()) >> 20;
  }

  bool initialized() override { return true; }
  size_t getTotalAllocatedMemory() const override { return stock().bytes.current; }
  size_t getCurrentAllocatedMemory() const override { return stock().bytes.current; }
  size_t getDriverAllocatedMemory() const override { return mh_stand_in_allocated_size(); }
  size_t getRecommendedMaxMemory() const override { return stock(), mh_stand_in_working_set(); }
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex) override {
    return {mh_stand_in_working_set() - mh_stand_in_allocated_size(), mh_stand_in_working_set()};
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = stock().bytes;
    return stats;
  }
  void resetAccumulatedStats(DeviceIndex) override { stock().bytes.reset_accumulated(); }
  void resetPeakStats(DeviceIndex) override { stock().bytes.reset_peak(); }
  std::string formatSize(size_t size) const override {
    return c10::CachingAllocator::format_size(size);
  }
};
static_assert(sizeof(MPSAllocator) == 16);

// What another library's swap would look like.
struct Intruder : MPSAllocator {};

IMPSAllocator* getIMPSAllocator() {
  static auto* const singleton =
      std::getenv("METAL_STAND_IN_INTRUDER") ? new Intruder : new MPSAllocator;
  return singleton;
}

}  // namespace at::mps
