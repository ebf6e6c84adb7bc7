// Cases for what programs written for the stock allocator expect of any other.
#pragma once

#include <spawn.h>
#include <sys/wait.h>

#include <ATen/ops/empty.h>

#include <thread>

#include "adapter_rig.h"

extern "C" long standin_mappings();
extern "C" long standin_reservations();

namespace {

constexpr c10::MempoolId_t kUserPool{0, 3};

void enter_pool(c10::MempoolId_t id) {
  caching::beginAllocateToPool(0, id, [](CUstream) { return true; });
}

void leave_pool(c10::MempoolId_t id) {
  caching::endAllocateToPool(0, id);
  caching::releasePool(0, id);
}

std::vector<unsigned char> bytes_at(CUdeviceptr start, size_t size) {
  std::vector<unsigned char> bytes(size);
  cuMemcpyDtoH(bytes.data(), start, size);
  return bytes;
}

std::vector<unsigned char> pattern(size_t size) {
  std::vector<unsigned char> bytes(size);
  for (size_t index = 0; index < size; ++index) bytes[index] = index % 251;
  return bytes;
}

// Runs a case in a second process, whose standard input is the file.
bool passes_elsewhere(const char* name, FILE* input) {
  fflush(input);
  rewind(input);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
  setenv("IS_SECOND_PROCESS", "1", 1);
  const char* arguments[] = {"cases", name, nullptr};
  pid_t child;
  int status = -1;
  posix_spawn(&child, "/proc/self/exe", &actions, nullptr, const_cast<char**>(arguments), environ);
  return waitpid(child, &status, 0) == child && status == 0;
}

void write_handle(FILE* file, const c10::DataPtr& data) {
  const auto shared = caching::shareIpcHandle(data.get());
  const size_t header[] = {static_cast<size_t>(shared.offset), shared.handle.size()};
  fwrite(header, sizeof header, 1, file);
  fwrite(shared.handle.data(), shared.handle.size(), 1, file);
}

caching::ShareableHandle read_handle(FILE* file) {
  size_t header[2];
  EXPECT(fread(header, sizeof header, 1, file) == 1);
  std::string handle(header[1], 0);
  EXPECT(fread(handle.data(), handle.size(), 1, file) == 1);
  return {static_cast<ptrdiff_t>(header[0]), handle};
}

void sharing() {
  // The last two are past the limit: partly, and wholly.
  const size_t sizes[] = {700, 700, 5 * MiB + 1, 9 * MiB, 20 * MiB, 6 * MiB};
  if (getenv("IS_SECOND_PROCESS")) {
    auto earlier = tensor(1);
    EXPECT(!metalheap_cuda_stand_by(heaps, 2) && caching::name() == "native");
    for (const size_t size : sizes) {
      const auto [offset, handle] = read_handle(stdin);
      const auto base = caching::getIpcDevPtr(handle);
      const auto start = reinterpret_cast<CUdeviceptr>(base.get()) + offset;
      use_gpu(1);
      EXPECT(bytes_at(start, size) == pattern(size));
      use_gpu(0);
      cuMemsetD8Async(start, 7, size, make_stream());
    }
    EXPECT(standin_mappings() == 0 && standin_reservations() == 0);
    return;
  }
  attach();
  limit_to(36 * MiB);
  FILE* file = tmpfile();
  std::vector<c10::DataPtr> sent;
  for (const size_t size : sizes) {
    cuMemcpyHtoD(address(sent.emplace_back(tensor(size))), pattern(size).data(), size);
    write_handle(file, sent.back());
  }
  EXPECT(spilled() > 8 * MiB && spilled() < 28 * MiB && passes_elsewhere("sharing", file));
  for (size_t index = 0; index < sent.size(); ++index) {
    const size_t size = sizes[index];
    EXPECT(bytes_at(address(sent[index]), size) == std::vector<unsigned char>(size, 7));
  }
  const std::string handle = caching::shareIpcHandle(sent[0].get()).handle;
  EXPECT(handle == caching::shareIpcHandle(sent[0].get()).handle);
  EXPECT(fails_with<c10::Error>("damaged", [&] { caching::getIpcDevPtr(handle + "x"); }));
}

void sharing_without_a_sender() {
  attach();
  if (getenv("IS_SECOND_PROCESS")) return write_handle(fdopen(STDIN_FILENO, "w"), tensor(1));
  FILE* file = tmpfile();
  EXPECT(passes_elsewhere("sharing_without_a_sender", file));
  rewind(file);
  const std::string handle = read_handle(file).handle;
  EXPECT(fails_with<c10::Error>("must be running", [&] { caching::getIpcDevPtr(handle); }));
  EXPECT(standin_reservations() == 0);
}

// It is the receiver that fails: after an error in the sender, it would wait for ever.
void sharing_plain_pages() {
  attach();
  const auto data = tensor(1);
  const std::string handle = caching::shareIpcHandle(data.get()).handle;
  EXPECT(fails_with<c10::Error>("could not export", [&] { caching::getIpcDevPtr(handle); }));
}

using metalheap::cuda::SharedPages;

std::string edited(std::string handle, const std::function<void(SharedPages&)>& edit) {
  SharedPages pages;
  char* const start = handle.data() + metalheap::cuda::kHandlePrefix.size();
  std::memcpy(&pages, start, sizeof pages);
  edit(pages);
  std::memcpy(start, &pages, sizeof pages);
  return handle;
}

void a_handle_opens_one_live_block() {
  attach();
  auto shared = tensor(4 * MiB), next = tensor(4 * MiB);
  const std::string handle = caching::shareIpcHandle(shared.get()).handle;
  EXPECT(caching::getIpcDevPtr(handle));
  const std::string longer = edited(handle, [](SharedPages& pages) { pages.size *= 2; });
  EXPECT(fails_with<c10::Error>("no longer has", [&] { caching::getIpcDevPtr(longer); }));
  shared.clear();
  shared = tensor(4 * MiB);
  EXPECT(fails_with<c10::Error>("no longer has", [&] { caching::getIpcDevPtr(handle); }));
}

void only_the_sender_is_believed() {
  attach();
  const auto shared = tensor(1);
  metalheap::cuda::Mailbox other;
  const std::jthread answering([&] {
    sockaddr_un receiver{};
    metalheap::cuda::PageRequest request{};
    other.receive(receiver, request);
    other.send(receiver, metalheap::cuda::PageReply{request.key, CUDA_SUCCESS}, fileno(tmpfile()));
  });
  const std::string handle = edited(caching::shareIpcHandle(shared.get()).handle,
                                    [&](SharedPages& pages) { pages.sender = other.address(); });
  EXPECT(fails_with<c10::Error>("no longer has", [&] { caching::getIpcDevPtr(handle); }));
}

// The stand-in aborts at any call that would spoil it.
void a_foreign_capture_is_not_spoiled() {
  attach();
  const CUstream foreign = make_stream();
  CUgraph graph;
  auto first = tensor(8 * MiB), between = tensor(4 * MiB);
  fill(first, 1);
  first.clear();
  cuStreamBeginCapture(foreign, CU_STREAM_CAPTURE_MODE_GLOBAL);
  const auto larger = tensor(64 * MiB);
  metalheap::cuda::read(mh_get_stats, heaps[0]);
  cuStreamEndCapture(foreign, &graph);
  EXPECT(reserved().current < int64_t{76 * MiB});
}

void a_stream_that_never_allocates_is_awaited() {
  attach();
  const at::Tensor copy = at::empty(8, at::Device(at::kCUDA, 0));
  at::Tensor source = at::empty(8 * MiB, at::Device(at::kCUDA, 0)).fill_(5);
  cuCtxSynchronize();
  current_stream = make_pooled_stream();
  copy.add_(source);
  current_stream = nullptr;
  source.reset();
  for (int turn = 0; turn < 2; ++turn) {
    cuStreamSynchronize(nullptr);
    mh_empty_cache(heaps[0]);
  }
  EXPECT(reserved().current == 12 * MiB);
}

void questions_of_torch_2_16() {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  attach();
  current_stream = make_pooled_stream();
  const auto data = tensor(1);
  const auto info = caching::get()->allocation_stream_info(data.get());
  EXPECT(info->stream == wrap(current_stream, 0).unwrap() && !info->capture_id &&
         !info->private_pool);
  capture([] {
    const auto info = caching::get()->allocation_stream_info(tensor(1).get());
    EXPECT(info->stream == wrap(current_stream, 0).unwrap() && info->capture_id &&
           info->private_pool);
  });
  caching::recordHistory(true, nullptr, 8, caching::RecordContext::NEVER, true, {});
  caching::annotateMemory(data.get(), "weights");
  const caching::TraceEntry entry = caching::snapshot().device_traces[0].back();
  EXPECT(caching::supportsUserMetadata() && entry.action_ == caching::TraceEntry::ANNOTATE);
  EXPECT(entry.addr_ == address(data) && entry.user_metadata_ == "weights");
#endif
}

void pools_from_before_the_swap() {
  caching::createOrIncrefPool(0, kUserPool, nullptr);
  enter_pool(kUserPool);
  metalheap_cuda_stand_by(heaps, 2);
  leave_pool(kUserPool);
  enter_pool(kUserPool);
  EXPECT(caching::getPoolUseCount(0, kUserPool) == 2);
  leave_pool(kUserPool);
  EXPECT(caching::getPoolUseCount(0, kUserPool) == 1);
  caching::releasePool(0, kUserPool);
  EXPECT(stock.pool_users[kUserPool] == 0);
}

void foreign_pool() {
  attach();
  auto ours = tensor(MiB);
  caching::createOrIncrefPool(0, kUserPool, std::make_shared<Stock>());
  caching::setNoSplit(0, kUserPool);
  enter_pool(kUserPool);
  auto theirs = tensor(100);
  void* raw = caching::raw_alloc(100);
  capture([] { EXPECT(!stock.blocks.count(tensor(1).get())); });
  leave_pool(kUserPool);
  EXPECT(stock.blocks == (std::set{theirs.get(), raw}) && !stock.blocks.count(tensor(1).get()));
  EXPECT(caching::getDeviceStats(0).allocation[0].current == 3);
  EXPECT(caching::snapshot(kUserPool).segments.size() == 2);
  caching::recordStream(theirs, wrap(nullptr, 0));
  caching::raw_delete(raw);
  theirs.clear();
  EXPECT(stock.blocks.empty() && caching::getPoolUseCount(0, kUserPool) == 1);
  caching::releasePool(0, kUserPool);
  EXPECT(stock.log == "whole begin begin end end release record release ");
}

void foreign_pool_takes_the_cache() {
  attach();
  tensor(1024 * MiB);
  caching::createOrIncrefPool(0, kUserPool, std::make_shared<Stock>());
  enter_pool(kUserPool);
  stock.needs_free = 4000 * MiB;
  EXPECT(tensor(1));
  stock.needs_free = 5000 * MiB;
  EXPECT(fails_with<c10::OutOfMemoryError>("stock is", [] { tensor(1); }));
}

void trackers() {
  using Entry = caching::TraceEntry;
  attach();
  auto earlier = tensor(1);
  static std::vector<std::tuple<Entry::Action, size_t, size_t, void*, c10::MempoolId_t>> seen;
  caching::attachAllocatorTraceTracker([](const Entry& entry) {
    seen.emplace_back(entry.action_, entry.addr_, entry.size_, entry.stream_, entry.mempool_);
  });
  enter_pool(kUserPool);
  void* stream = current_stream = make_stream();
  const size_t start = address(tensor(1000));
  EXPECT(seen == (decltype(seen){{Entry::ALLOC, start, 1000, stream, kUserPool},
                                 {Entry::FREE_REQUESTED, start, 1000, stream, kUserPool},
                                 {Entry::FREE_COMPLETED, start, 1000, stream, kUserPool}}));
  EXPECT(fails_with<c10::OutOfMemoryError>("maximum", [] { tensor(size_t{1} << 62); }));
  EXPECT(std::get<0>(seen.back()) == Entry::OOM && stock.trackers.size() == 1);
  EXPECT(caching::snapshot().segments.empty());
}

void at_an_address() {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13
  attach();
  for (const bool is_pooled : {false, true}) {
    if (is_pooled) enter_pool(kUserPool);
    auto first = tensor(3 * MiB), second = tensor(3 * MiB);
    void* place = second.get();
    fill(second, 9);
    const auto again = [&] { return caching::allocateWithAddress(3 * MiB, place); };
    EXPECT(fails_with<c10::Error>("not cached memory", again));
    first.clear();
    second.clear();
    second = again();
    EXPECT(second.get() == place && first_byte(second) == 9 && allocated().current == 3 * MiB);
  }
#endif
}

void active_and_retries() {
  attach();
  const auto stats = [] { return caching::getDeviceStats(0); };
  const CUstream side = make_stream();
  fill(tensor(8 * MiB), 1);
  EXPECT(stats().active_bytes[0].current == 0);  // Its own stream may reuse it at once.
  auto first = tensor(8 * MiB);
  fill(first, 1, side);
  caching::recordStream(first, wrap(side, 0));
  first.clear();
  tensor(4 * MiB);
  EXPECT(stats().active_bytes[0].current == 8 * MiB && stats().active[0].current == 1);
  EXPECT(stats().active_bytes[0].peak == 12 * MiB && allocated().peak == 8 * MiB);
  cuCtxSynchronize();
  EXPECT(stats().active_bytes[0].current == 0 && stats().active_bytes[0].freed == 20 * MiB);
  caching::resetPeakStats(0);
  EXPECT(stats().active_bytes[0].peak == 0 && stats().num_alloc_retries == 0);

  limit_to(16 * MiB);
  first = tensor(12 * MiB);
  fill(first, 1, side);
  caching::recordStream(first, wrap(side, 0));
  first.clear();
  EXPECT(tensor(12 * MiB) && stats().num_alloc_retries == 1 && spilled() == 0);
  caching::resetAccumulatedStats(0);
  EXPECT(stats().num_alloc_retries == 0);
}

void finder() {
  attach();
  limit_to(64 * MiB);
  static int questions = 0;
  // Python may collect tensors meanwhile, so no lock can be held.
  metalheap_cuda_ask_about_finders([] { return tensor(1), ++questions > 0; });
  auto kept = tensor(40 * MiB);
  EXPECT(questions == 0);
  EXPECT(fails_with<c10::OutOfMemoryError>("CUDA out of memory.", [] { tensor(40 * MiB); }));
  EXPECT(spilled() == 0);
  metalheap_cuda_ask_about_finders([] { return ++questions < 0; });
  questions = 0;
  auto first = tensor(40 * MiB), second = tensor(40 * MiB);
  EXPECT(questions == 1 && spilled() > 0);
}

void room_while_paging() {
  attach();
  limit_to(64 * MiB);
  auto kept = tensor(40 * MiB), leaving = tensor(24 * MiB), paged = tensor(32 * MiB);
  tensor(16 * MiB);
  leaving.clear();
  size_t room = 0;
  caching::cacheInfo(0, &room);
  EXPECT(spilled() == 48 * MiB && room == 24 * MiB);
}

}  // namespace
