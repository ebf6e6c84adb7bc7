// The private pools of one GPU, which CUDA graphs and torch.cuda.MemPool allocate from.
//
// It follows every pool, since our heap must keep still during any capture. Calls that come while
// the adapter is detached go to the stock allocator as well: `stock` is null otherwise.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

#include "fork_safe_mutex.h"
#include "metalheap.h"

namespace metalheap::cuda {

namespace caching = c10::cuda::CUDACachingAllocator;

// Both halves of torch's identifier are counters.
inline mh_pool to_pool(c10::MempoolId_t id) { return id.first << 32 | id.second; }
inline c10::MempoolId_t to_id(mh_pool pool) { return {pool >> 32, pool & 0xFFFFFFFF}; }

class Pools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  Pools(mh_allocator* heap, c10::DeviceIndex device) : heap_(heap), device_(device) {}

  mh_pool serving(cudaStream_t stream) {
    if (!has_routes_.load(std::memory_order_acquire)) return 0;
    std::lock_guard lock(mutex_);
    const auto route = std::find_if(routes_.rbegin(), routes_.rend(),
                                    [&](const Route& route) { return route.accepts(stream); });
    return route == routes_.rend() ? 0 : to_pool(route->id);
  }

  void begin(c10::MempoolId_t id, Filter filter, bool is_capture, caching::CUDAAllocator* stock) {
    std::lock_guard lock(mutex_);
    TORCH_CHECK(find_route(id) == routes_.end(), "already allocating to this memory pool");
    if (stock) stock->beginAllocateToPool(device_, id, filter);
    users_[id].add(stock);
    if (is_capture) mh_begin_capture(heap_);
    routes_.push_back({id, std::move(filter), is_capture, stock});
    has_routes_ = true;
  }

  void end(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    TORCH_CHECK(drop_route(id), "not allocating to this memory pool");
  }

  void retain(c10::MempoolId_t id, caching::CUDAAllocator* stock,
              std::shared_ptr<caching::CUDAAllocator> source) {
    std::lock_guard lock(mutex_);
    if (stock) stock->createOrIncrefPool(device_, id, std::move(source));
    users_[id].add(stock);
  }

  void release(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    const auto found = users_.find(id);
    if (found == users_.end() || --found->second.count > 0) return;
    drop_route(id);  // A capture that failed never ends its own.
    for (auto* stock : found->second.in_stock) stock->releasePool(device_, id);
    users_.erase(found);
    mh_release_pool(heap_, to_pool(id));
  }

  int use_count(c10::MempoolId_t id) {
    std::lock_guard lock(mutex_);
    const auto found = users_.find(id);
    return found == users_.end() ? 0 : found->second.count;
  }

 private:
  struct Route {
    c10::MempoolId_t id;
    Filter accepts;
    bool is_capture;
    caching::CUDAAllocator* stock;
  };

  struct Users {
    int count = 0;
    std::vector<caching::CUDAAllocator*> in_stock;

    void add(caching::CUDAAllocator* stock) {
      ++count;
      if (stock) in_stock.push_back(stock);
    }
  };

  std::vector<Route>::iterator find_route(c10::MempoolId_t id) {
    return std::ranges::find(routes_, id, &Route::id);
  }

  bool drop_route(c10::MempoolId_t id) {
    const auto route = find_route(id);
    if (route == routes_.end()) return false;
    if (route->stock) route->stock->endAllocateToPool(device_, id);
    if (route->is_capture) mh_end_capture(heap_);
    routes_.erase(route);
    has_routes_ = !routes_.empty();
    return true;
  }

  mh_allocator* heap_;
  c10::DeviceIndex device_;
  ForkSafeMutex mutex_;
  std::vector<Route> routes_;
  std::atomic<bool> has_routes_ = false;
  std::map<c10::MempoolId_t, Users> users_;
};

}  // namespace metalheap::cuda
