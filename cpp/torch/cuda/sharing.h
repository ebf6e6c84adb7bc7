// Sharing a block with another process, which maps the same pages.
//
// The driver exports a page as a file descriptor, which torch's handle cannot carry. So the handle
// says where to ask, and a thread of the sender hands over one page at a time. torch keeps the
// block live until every receiver has let go, and a live block's pages never move.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <signal.h>

#include <string_view>
#include <thread>

#include "blocks.h"
#include "driver.h"
#include "mailbox.h"

namespace metalheap::cuda {

// A handle is this prefix, and then a SharedPages. cuda_sharing.py looks for its first word too.
constexpr std::string_view kHandlePrefix = "metalheap 1 ";

struct PageRequest {
  Token secret;  // Any process can find the socket, but only one with a handle gets a page.
  CUdeviceptr page;
  int64_t device;
};

// torch compares handles as bytes.
struct SharedPages {
  PageRequest first;
  size_t page_size, size;
  sockaddr_un sender;
  uint16_t padding;
};
static_assert(std::has_unique_object_representations_v<SharedPages>);

class PageSender {
 public:
  static c10::cuda::CUDACachingAllocator::ShareableHandle share(const Block& block,
                                                                size_t page_size) {
    static const PageSender& sender = *new PageSender;  // Its thread never ends.
    const auto start = reinterpret_cast<CUdeviceptr>(block.address);
    const size_t offset = start % page_size;
    const size_t size = (offset + block.size() + page_size - 1) / page_size * page_size;
    SharedPages pages{{sender.secret_, start - offset, block.device},
                      page_size,
                      size,
                      sender.mailbox_.address(),
                      0};
    return {static_cast<ptrdiff_t>(offset),
            std::string(kHandlePrefix).append(reinterpret_cast<char*>(&pages), sizeof pages)};
  }

 private:
  PageSender() {
    mailbox_.give_up_after(1);  // A receiver that has stopped reading must not hold up the rest.
    std::thread(&PageSender::serve, this).detach();
  }

  void serve() {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    while (true) {
      sockaddr_un receiver{};
      PageRequest request{};
      if (!mailbox_.receive(receiver, request) || request.secret != secret_) continue;
      int file = -1;
      const CUresult status = export_page(request, file);
      mailbox_.send(receiver, status, status == CUDA_SUCCESS ? file : -1);
      if (status == CUDA_SUCCESS) close(file);
    }
  }

  static CUresult export_page(const PageRequest& request, int& file) try {
    const auto context = use_context(static_cast<int>(request.device));
    CUmemGenericAllocationHandle page;
    void* address = reinterpret_cast<void*>(request.page);
    if (const CUresult failure = METALHEAP_DRIVER(cuMemRetainAllocationHandle)(&page, address)) {
      return failure;
    }
    const auto release = c10::make_scope_exit([&] { METALHEAP_DRIVER(cuMemRelease)(page); });
    return METALHEAP_DRIVER(cuMemExportToShareableHandle)(
        &file, page, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  } catch (const c10::Error&) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }

  Mailbox mailbox_;
  const Token secret_ = random_token();
};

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
    PageRequest request = pages_.first;
    request.page += offset;
    sockaddr_un from{};
    CUresult status = CUDA_ERROR_UNKNOWN;
    int file = -1;
    if (!mailbox.send(pages_.sender, request) || !mailbox.receive(from, status, &file)) {
      const std::string cause = c10::utils::str_error(errno);
      TORCH_CHECK(false, "metalheap cannot reach the process that sent this CUDA tensor (", cause,
                  "). It must be running, on this machine and in this network namespace.");
    }
    check_driver(status, "export a page in the process that sent this tensor");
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
