// The private pools of one GPU, which CUDA graphs and torch.cuda.MemPool allocate from.
//
// It follows every pool, since our heap must keep still during any capture. A pool with its own
// allocator is foreign: the stock allocator serves it. Stock also hears of other pools whenever it
// has blocks to look after, and alone knows those from before the swap.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <vector>

#include "../common/fork_safe_mutex.h"
#include "metalheap.h"

namespace metalheap::cuda {

namespace caching = c10::cuda::CUDACachingAllocator;

// Both halves of torch's identifier are counters.
inline mh_pool to_pool(c10::MempoolId_t id) { return id.first << 32 | id.second; }
inline c10::MempoolId_t to_id(mh_pool pool) { return {pool >> 32, pool & 0xFFFFFFFF}; }

class Pools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  Pools(mh_allocator* heap, c10::DeviceIndex device, caching::CUDAAllocator* stock)
      : heap_(heap), device_(device), stock_(stock) {}

  // Nothing if it is a foreign pool.
  std::optional<mh_pool> serving(cudaStream_t stream) {
    if (!has_routes_.load(std::memory_order_acquire)) return 0;
    std::lock_guard lock(mutex_);
    const auto route = std::find_if(routes_.rbegin(), routes_.rend(),
                                    [&](const Route& route) { return route.accepts(stream); });
    if (route == routes_.rend()) return 0;
    return users_[route->id].is_foreign ? std::nullopt : std::optional(to_pool(route->id));
  }

  bool is_foreign(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    const auto found = users_.find(id);
    return found != users_.end() && found->second.is_foreign;
  }

  void begin(c10::MempoolId_t id, Filter filter, bool is_capture, bool tells_stock) {
    std::lock_guard lock(mutex_);
    TORCH_CHECK(find_route(id) == routes_.end(), "already allocating to this memory pool");
    if (tells_stock) stock_->beginAllocateToPool(device_, id, filter);
    users_[id].add(tells_stock);
    if (is_capture) mh_begin_capture(heap_);
    routes_.push_back({id, std::move(filter), is_capture, tells_stock});
    has_routes_ = true;
  }

  void end(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    if (!drop_route(id)) stock_->endAllocateToPool(device_, id);
  }

  void retain(c10::MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> source,
              bool tells_stock) {
    std::lock_guard lock(mutex_);
    if (tells_stock) stock_->createOrIncrefPool(device_, id, source);
    users_[id].add(tells_stock);
    users_[id].is_foreign |= source != nullptr;
  }

  void release(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    const auto found = users_.find(id);
    if (found == users_.end()) return stock_->releasePool(device_, id);
    Users& users = found->second;
    if (--users.count == 0) drop_route(id);  // A capture that failed never ends its own.
    // Whichever user this was, stock must keep the pool until the last has gone.
    for (; users.in_stock > users.count; --users.in_stock) stock_->releasePool(device_, id);
    if (users.count > 0) return;
    users_.erase(found);
    mh_release_pool(heap_, to_pool(id));
  }

  // From 2.16, torch asks which capture a pool's block was made in.
  [[gnu::noinline]] void note_capture_of(void* address, cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    c10::CaptureId_t id = 0;
    cudaStreamGetCaptureInfo(stream, &status, &id);
    std::lock_guard lock(mutex_);
    if (status == cudaStreamCaptureStatusActive) captures_[address] = id;
  }

  [[gnu::noinline]] void forget_capture_of(void* address) {
    std::lock_guard lock(mutex_);
    captures_.erase(address);
  }

  // 0 for none.
  c10::CaptureId_t capture_of(void* address) {
    std::lock_guard lock(mutex_);
    const auto found = captures_.find(address);
    return found == captures_.end() ? 0 : found->second;
  }

  int use_count(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    const auto found = users_.find(id);
    const Users users = found == users_.end() ? Users{} : found->second;
    return users.in_stock < users.count ? users.count : stock_->getPoolUseCount(device_, id);
  }

 private:
  struct Route {
    c10::MempoolId_t id;
    Filter accepts;
    bool is_capture;
    bool is_in_stock;
  };

  struct Users {
    int count = 0;
    int in_stock = 0;
    bool is_foreign = false;

    void add(bool is_in_stock) {
      ++count;
      in_stock += is_in_stock;
    }
  };

  std::vector<Route>::iterator find_route(c10::MempoolId_t id) {
    return std::ranges::find(routes_, id, &Route::id);
  }

  bool drop_route(c10::MempoolId_t id) {
    const auto route = find_route(id);
    if (route == routes_.end()) return false;
    if (route->is_in_stock) stock_->endAllocateToPool(device_, id);
    if (route->is_capture) mh_end_capture(heap_);
    routes_.erase(route);
    has_routes_ = !routes_.empty();
    return true;
  }

  mh_allocator* heap_;
  c10::DeviceIndex device_;
  caching::CUDAAllocator* stock_;
  ForkSafeMutex mutex_;
  std::vector<Route> routes_;
  std::atomic<bool> has_routes_ = false;
  std::map<c10::MempoolId_t, Users> users_;
  std::map<void*, c10::CaptureId_t> captures_;
};

}  // namespace metalheap::cuda
