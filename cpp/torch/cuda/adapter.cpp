// The CUDA adapter's entry points, which python/metalheap/_torch/cuda.py calls under its lock.
#include "../addresses/exports.h"
#include "../recompute/exports.h"
#include "allocator.h"
#include "searches.h"

namespace metalheap::cuda {
namespace {

bool follows_tensors = false;

bool has_allocated(caching::CUDAAllocator* stock, size_t devices) {
  if (!stock->initialized()) return false;
  for (size_t device = 0; device < devices; ++device) {
    const auto stats = stock->getDeviceStats(static_cast<DeviceIndex>(device));
    if (stats.reserved_bytes[0].peak > 0 || stats.allocated_bytes[0].peak > 0) return true;
  }
  return false;
}

caching::CUDAAllocator* stock_allocator() {
  auto* stock = adapter ? adapter->stock : caching::get();
  TORCH_CHECK(stock->name() == "native" || stock->name() == "cudaMallocAsync",
              "another allocator has replaced torch's own; use one or the other");
  return stock;
}

void swap_in(std::span<mh_allocator* const> heaps) {
  if (adapter) return;
  auto made = std::make_unique<Adapter>(stock_allocator(), heaps);
  made->adopt_memory_fraction();
  for (mh_allocator* heap : heaps) check(mh_set_paging_callback(heap, refuses_paging, heap));
  adapter = made.release();
  follows_tensors = Backend::start(adapter->gpus, {heaps.begin(), heaps.end()});
  caching::allocator.store(adapter);
  c10::SetAllocator(c10::kCUDA, adapter);
}

void attach(std::span<mh_allocator* const> heaps) {
  if (adapter && !adapter->is_detached) return;
  TORCH_CHECK(!has_allocated(stock_allocator(), heaps.size()),
              "torch has already allocated GPU memory; call metalheap.install() before the first "
              "CUDA tensor is made, or start the program with `metalheap run`");
  swap_in(heaps);
  adapter->is_detached = false;
  auto* stock = adapter->stock;
  if (stock->initialized() && stock->name() == "native" && stock->isHistoryEnabled() &&
      !adapter->isHistoryEnabled()) {
    TORCH_WARN(
        "metalheap cannot take over the memory history that is being recorded. Call "
        "torch.cuda.memory._record_memory_history() after metalheap.install().");
  }
}

}  // namespace
}  // namespace metalheap::cuda

bool metalheap::addresses::has_private_address(c10::StorageImpl& storage) {
  return recompute::Listener::keep_if_private(storage) ||
         paging::Listener::storages().can_move(storage);
}

void metalheap::addresses::note_import() {
  recompute::Listener::note_import();
  paging::Listener::note_import();
}

METALHEAP_EXPORT void metalheap_set_foresight(bool is_wanted) {
  metalheap::paging::Listener::storages().enable(is_wanted);
}

// Takes a heap for each GPU, the same on every call. Returns null, or why nothing was changed.
METALHEAP_EXPORT const char* metalheap_cuda_attach(mh_allocator* const* heaps,
                                                   size_t count) noexcept {
  return metalheap::failure_of([&] { metalheap::cuda::attach({heaps, count}); });
}

// The same, but only to open shared tensors: new ones still come from the stock allocator.
METALHEAP_EXPORT const char* metalheap_cuda_stand_by(mh_allocator* const* heaps,
                                                     size_t count) noexcept {
  return metalheap::failure_of([&] { metalheap::cuda::swap_in({heaps, count}); });
}

// Null stops the asking.
METALHEAP_EXPORT void metalheap_cuda_ask_about_finders(bool (*ask)()) noexcept {
  metalheap::cuda::is_finder_running = ask;
}

METALHEAP_EXPORT void metalheap_cuda_detach() noexcept {
  if (metalheap::cuda::adapter) metalheap::cuda::adapter->is_detached = true;
}

// When attached. False if torch's tensors cannot be followed, and then none may move.
METALHEAP_EXPORT bool metalheap_follow_tensors(mh_allocator*) noexcept {
  return metalheap::cuda::follows_tensors;
}
