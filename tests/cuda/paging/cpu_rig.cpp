// Pages and recomputes CPU tensors as the CUDA adapter does a GPU's, so that all of real torch can
// run on it. They live in a heap on the stand-in driver, whose memory the CPU can reach.
#include <c10/core/CPUAllocator.h>

#include "addresses/exports.h"
#include "paging/accesses.h"
#include "recompute/exports.h"

namespace {

using metalheap::paging::Listener;
using Recorder = metalheap::recompute::Listener;

mh_allocator* the_heap = nullptr;
c10::Allocator* stock = nullptr;

void release(void* address) {
  Listener::note_free(address);
  if (mh_free(the_heap, address) == MH_FOREIGN_ADDRESS) stock->raw_deallocate(address);
}

struct Rig final : c10::Allocator, metalheap::paging::Backend {
  c10::DataPtr allocate(size_t size) override {
    void* address = nullptr;
    TORCH_CHECK(mh_allocate(the_heap, size, 0, 0, &address) == MH_OK, mh_last_error());
    Listener::note_allocation(address, size, 0, 0);
    return {address, address, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }

  c10::DeviceType type() const override { return c10::kCPU; }
  c10::DeviceIndex count() const override { return 1; }
  mh_allocator* heap(c10::DeviceIndex) override { return the_heap; }
  c10::DeleterFnPtr deleter() const override { return &release; }
  mh_stream current_stream(c10::DeviceIndex) override { return 0; }
  bool is_capturing(c10::DeviceIndex) override { return false; }
  void note_move(void*, void*, c10::DeviceIndex) override {}
};

}  // namespace

METALHEAP_EXPORT bool attach(mh_allocator* heap) {
  the_heap = heap;
  stock = c10::GetCPUAllocator();
  Rig* const rig = new Rig;
  mh_declare_stream(heap, 0);
  Listener::start(*rig);
  c10::SetCPUAllocator(rig, 100);
  const auto note_access = [](c10::StorageImpl& storage, const void* site) {
    metalheap::paging::note_access({storage, site});
  };
  return Recorder::start({c10::kCPU, {heap}, &release, &Listener::swap}) &&
         metalheap::patches::TensorAccess::install(c10::kCPU, note_access);
}

METALHEAP_EXPORT void metalheap_set_foresight(bool is_wanted) {
  Listener::storages().enable(is_wanted);
}

bool metalheap::addresses::has_private_address(c10::StorageImpl& storage) {
  return Listener::storages().can_move(storage);
}

void metalheap::addresses::note_import() {
  Recorder::note_import();
  Listener::note_import();
}
