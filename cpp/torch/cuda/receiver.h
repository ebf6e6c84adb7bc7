// Mapping the pages of a block that another process has shared.
#pragma once

#include "sender.h"

namespace metalheap::cuda {

// Another process's pages, mapped here for as long as this lives.
class ReceivedPages {
 public:
  static bool recognises(std::string_view handle) { return handle.starts_with(kHandlePrefix); }

  static std::shared_ptr<void> open(std::string_view handle, c10::DeviceIndex device) {
    SharedPages pages;
    TORCH_CHECK(handle.size() == kHandlePrefix.size() + sizeof pages,
                "metalheap: the handle of a shared CUDA tensor is damaged");
    std::memcpy(&pages, handle.data() + kHandlePrefix.size(), sizeof pages);
    const auto context = use_context(device);
    const auto received = std::make_shared<ReceivedPages>(pages, device);
    received->map();
    received->grant_access();
    return {received, reinterpret_cast<void*>(received->base_)};
  }

  ReceivedPages(const SharedPages& pages, c10::DeviceIndex device)
      : pages_(pages), device_(device) {
    check_driver(METALHEAP_DRIVER(cuMemAddressReserve)(&base_, pages.size, pages.page_size, 0, 0),
                 "reserve addresses for a shared tensor");
  }

  ReceivedPages(const ReceivedPages&) = delete;

  ~ReceivedPages() {
    if (getpid() != process_) return;
    try {
      const auto context = use_context(device_);
      // Any stream may still use them. The stock allocator waits here too.
      METALHEAP_DRIVER(cuCtxSynchronize)();
      for (size_t offset = 0; offset < mapped_; offset += pages_.page_size) {
        METALHEAP_DRIVER(cuMemUnmap)(base_ + offset, pages_.page_size);
      }
      METALHEAP_DRIVER(cuMemAddressFree)(base_, pages_.size);
    } catch (const c10::Error&) {
      // The driver has shut down, and taken the mappings with it.
    }
  }

 private:
  void map() {
    Mailbox mailbox;
    mailbox.give_up_after(60);
    for (; mapped_ < pages_.size; mapped_ += pages_.page_size) {
      const int file = fetch_page(mailbox, mapped_);
      CUmemGenericAllocationHandle page;
      const CUresult status = METALHEAP_DRIVER(cuMemImportFromShareableHandle)(
          &page, reinterpret_cast<void*>(intptr_t{file}), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
      close(file);
      check_driver(status, "import a page of a shared tensor");
      const auto release = c10::make_scope_exit([&] { METALHEAP_DRIVER(cuMemRelease)(page); });
      check_driver(METALHEAP_DRIVER(cuMemMap)(base_ + mapped_, pages_.page_size, 0, page, 0),
                   "map a page of a shared tensor");
    }
  }

  int fetch_page(Mailbox& mailbox, size_t offset) const {
    sockaddr_un from{};
    PageReply reply{};
    int file = -1;
    if (!mailbox.send(pages_.sender, PageRequest{pages_.key, offset}) ||
        !mailbox.receive(from, reply, &file)) {
      const std::string cause = c10::utils::str_error(errno);
      TORCH_CHECK(false, "metalheap cannot reach the process that sent this CUDA tensor (", cause,
                  "). It must be running, on this machine and in this network namespace.");
    }
    if (reply.proof != pages_.proof && file >= 0) close(file);
    TORCH_CHECK(reply.proof == pages_.proof,
                "metalheap: the process that sent this CUDA tensor no longer has it");
    check_driver(reply.status, "export a page in the process that sent this tensor");
    TORCH_CHECK(file >= 0, "metalheap: receiving a CUDA tensor needs a spare file descriptor");
    return file;
  }

  // Peers get it too, as they do from the stock allocator's handles, where the driver agrees.
  void grant_access() const {
    const auto grant = [&](int gpu) {
      CUmemAccessDesc access{};
      access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
      access.location.id = gpu;
      access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      return METALHEAP_DRIVER(cuMemSetAccess)(base_, pages_.size, &access, 1);
    };
    check_driver(grant(device_), "open a shared tensor");
    int gpus = 0;
    METALHEAP_DRIVER(cuDeviceGetCount)(&gpus);
    for (int gpu = 0; gpu < gpus; ++gpu) {
      int is_peer = 0;
      if (gpu != device_) METALHEAP_DRIVER(cuDeviceCanAccessPeer)(&is_peer, gpu, device_);
      if (is_peer) grant(gpu);
    }
  }

  const SharedPages pages_;
  const c10::DeviceIndex device_;
  const pid_t process_ = getpid();
  CUdeviceptr base_ = 0;
  size_t mapped_ = 0;
};

}  // namespace metalheap::cuda
