// Serves torch's CPU tensors from a host allocator.
#include <c10/core/CPUAllocator.h>
#include <c10/util/Exception.h>

#include <atomic>

#include "../recompute/alone.h"
#include "listener.h"
#include "metalheap.h"

#ifdef __linux__
#include "../patches/private_mappings.h"
#endif

namespace {

// Both are set once, before the adapter is registered, and never destroyed: tensors outlive
// every static destructor.
mh_allocator* heap = nullptr;
c10::Allocator* stock = nullptr;
std::atomic<bool> is_installed{false};

void release(void* address) {
  c10::profiledCPUMemoryReporter().Delete(address);
  const mh_status status = mh_free(heap, address);
  if (status == MH_FOREIGN_ADDRESS) {
    // raw_deallocate goes to the current allocator, whichever one made the pointer.
    stock->raw_deallocate(address);
  } else if (status != MH_OK) {
    TORCH_WARN("metalheap: ", mh_last_error());
  }
}

[[noreturn]] void refuse(size_t size) {
  c10::profiledCPUMemoryReporter().OutOfMemory(size);
  // Batch-size finders look for the words with which the stock allocator fails.
  C10_THROW_ERROR(OutOfMemoryError, std::string("metalheap: ") + mh_last_error() +
                                        " (DefaultCPUAllocator: can't allocate memory)");
}

class Adapter final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (!is_installed.load(std::memory_order_acquire)) return stock->allocate(size);
    void* address = nullptr;
    const mh_status status = metalheap::cpu::Listener::is_output(size)
                                 ? mh_pager_allocate_output(heap, size, &address)
                                 : mh_allocate(heap, size, 0, 0, &address);
    if (status != MH_OK) refuse(size);
    c10::profiledCPUMemoryReporter().New(address, size);
    return {address, address, &release, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }
};

}  // namespace

// False if another allocator has claimed a higher priority.
METALHEAP_EXPORT bool metalheap_cpu_attach(mh_allocator* allocator) {
  static Adapter* const adapter = new Adapter;
  if (!heap) {
    heap = allocator;
    stock = c10::GetCPUAllocator();
  }
  c10::SetCPUAllocator(adapter, /*priority=*/100);
  is_installed = c10::GetCPUAllocator() == adapter;
  return is_installed;
}

// It stays registered, because storages and raw pointers still come back through it.
METALHEAP_EXPORT void metalheap_cpu_detach() { is_installed = false; }

// Once. False if torch's tensors cannot be followed.
METALHEAP_EXPORT bool metalheap_follow_tensors(mh_allocator* allocator) {
  return metalheap::recompute::follow_tensors(
      {.type = c10::kCPU, .heaps = {allocator}, .deleter = &release, .is_timed = true});
}

METALHEAP_EXPORT void metalheap_set_foresight(bool is_wanted) {
  metalheap::cpu::Listener::enable(heap, is_wanted);
}

#ifdef __linux__
// After metalheap_set_foresight. `in_python` is any address in the library of Python's mmap module.
METALHEAP_EXPORT bool metalheap_follow_mappings(const void* in_python) {
  const auto follow = [](const void* code) {
    using metalheap::cpu::Listener;
    return metalheap::patches::PrivateMappings::install(code, &Listener::note_mapping);
  };
  const bool follows_torch = follow(reinterpret_cast<void*>(&at::MapAllocator::fromDataPtr));
  return follow(in_python) && follows_torch;
}
#endif
