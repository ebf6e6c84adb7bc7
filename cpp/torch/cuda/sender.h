// Handing the pages of a shared block to another process.
//
// The driver exports a page as a file descriptor, which torch's handle cannot carry. So the handle
// says where to ask, and a thread of the sender hands over one page at a time. torch keeps the
// block live until every receiver has let go, and a live block's pages never move.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <signal.h>

#include <map>
#include <string_view>
#include <thread>

#include "../common/fork_safe_mutex.h"
#include "blocks.h"
#include "driver.h"
#include "mailbox.h"

namespace metalheap::cuda {

// A handle is this prefix, and then a SharedPages. cuda_sharing.py looks for its first word too.
constexpr std::string_view kHandlePrefix = "metalheap 2 ";

// Any process can find the socket. A key opens one block's pages, for as long as that is live.
struct PageRequest {
  Token key;
  size_t offset;
};

// No request holds the proof, so a process that has taken over the socket's name cannot give it.
struct PageReply {
  Token proof;
  CUresult status;
};

// torch compares handles as bytes.
struct SharedPages {
  Token key, proof;
  size_t page_size, size;
  sockaddr_un sender;
  uint16_t padding;
};
static_assert(std::has_unique_object_representations_v<SharedPages>);

class PageSender {
 public:
  static c10::cuda::CUDACachingAllocator::ShareableHandle share(const Block& block,
                                                                size_t page_size) {
    static PageSender& sender = *(started_ = new PageSender);  // Its thread never ends.
    const auto start = reinterpret_cast<CUdeviceptr>(block.address);
    const size_t offset = start % page_size;
    const size_t size = (offset + block.size() + page_size - 1) / page_size * page_size;
    const std::lock_guard lock(sender.mutex_);
    const auto [known, is_new] = sender.keys_.try_emplace(block.address, random_token());
    if (is_new)
      sender.grants_[known->second] = {random_token(), start - offset, size, block.device};
    SharedPages pages{known->second, sender.grants_[known->second].proof, page_size,
                      size,          sender.mailbox_.address(),           0};
    return {static_cast<ptrdiff_t>(offset),
            std::string(kHandlePrefix).append(reinterpret_cast<char*>(&pages), sizeof pages)};
  }

  // Before any block is freed.
  static void revoke(void* address) {
    PageSender* sender = started_.load(std::memory_order_acquire);
    if (sender) [[unlikely]]
      sender->forget(address);
  }

 private:
  struct Grant {
    Token proof;
    CUdeviceptr start;
    size_t size;
    c10::DeviceIndex device;
  };

  PageSender() {
    mailbox_.give_up_after(1);  // A receiver that has stopped reading must not hold up the rest.
    std::thread(&PageSender::serve, this).detach();
  }

  [[gnu::noinline]] void forget(void* address) {
    const std::lock_guard lock(mutex_);
    if (const auto known = keys_.extract(address)) grants_.erase(known.mapped());
  }

  void serve() {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
    while (true) {
      sockaddr_un receiver{};
      PageRequest request{};
      if (!mailbox_.receive(receiver, request)) continue;
      int file = -1;
      const PageReply reply = answer(request, file);
      mailbox_.send(receiver, reply, reply.status == CUDA_SUCCESS ? file : -1);
      if (reply.status == CUDA_SUCCESS) close(file);
    }
  }

  // The lock keeps the block from being freed meanwhile.
  PageReply answer(const PageRequest& request, int& file) {
    const std::lock_guard lock(mutex_);
    const auto found = grants_.find(request.key);
    if (found == grants_.end() || request.offset >= found->second.size) {
      return {{}, CUDA_ERROR_NOT_PERMITTED};
    }
    const Grant& grant = found->second;
    return {grant.proof, export_page(grant.start + request.offset, grant.device, file)};
  }

  static CUresult export_page(CUdeviceptr address, int device, int& file) try {
    const auto context = use_context(device);
    CUmemGenericAllocationHandle page;
    if (const CUresult failure = METALHEAP_DRIVER(cuMemRetainAllocationHandle)(
            &page, reinterpret_cast<void*>(address))) {
      return failure;
    }
    const auto release = c10::make_scope_exit([&] { METALHEAP_DRIVER(cuMemRelease)(page); });
    return METALHEAP_DRIVER(cuMemExportToShareableHandle)(
        &file, page, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  } catch (const c10::Error&) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }

  static inline std::atomic<PageSender*> started_ = nullptr;

  Mailbox mailbox_;
  ForkSafeMutex mutex_;
  std::map<void*, Token> keys_;
  std::map<Token, Grant> grants_;
};

}  // namespace metalheap::cuda
