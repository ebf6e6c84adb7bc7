// at::mps::MPSStream as torch's header declares it, on real dispatch queues and the stand-in GPU.
// It keeps its fields, commits and reports failures as torch 2.16 does.
#include <ATen/mps/MPSAllocatorInterface.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <utility>

#include "gpu.h"

namespace {

constexpr int kStreams = 3;
constexpr uintptr_t kStatusError = 5;
constexpr int32_t kErrorOutOfMemory = 8;
constexpr char kMetalsWords[] =
    "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)";

thread_local at::mps::MPSStream* current = nullptr;
std::atomic<bool> fails_next_wait{false};
std::array<std::atomic<long>, kStreams> commits{}, unfinished{};

void*& root_of(void* commands) { return static_cast<Commands*>(commands)->root; }

void when_completed(void* root, std::function<void(void* root)> handler) {
  mh_stand_in_add_handler(root, new auto(std::move(handler)), [](void* context, void* root) {
    const std::unique_ptr<std::function<void(void*)>> handler(
        static_cast<std::function<void(void*)>*>(context));
    (*handler)(root);
  });
}

void commit_counted(void* root, c10::StreamId id) {
  when_completed(root, [=](void*) { --unfinished.at(id); });
  mh_stand_in_commit(root);
  ++commits.at(id), ++unfinished.at(id);
}

}  // namespace

namespace at::mps {

MPSStream::MPSStream(Stream stream)
    : _stream(stream),
      _commandQueue(mh_stand_in_make_queue()),
      _serialQueue(dispatch_queue_create("stand-in stream", nullptr)) {}

MPSCommandBuffer_t MPSStream::commandBuffer() {
  if (!_commandBuffer) _commandBuffer = new Commands{mh_stand_in_make_commands(_commandQueue)};
  return _commandBuffer;
}

// It stays open from one kernel to the next.
MTLComputeCommandEncoder_t MPSStream::commandEncoder() {
  if (!_commandEncoder) _commandEncoder = mh_stand_in_make_encoder(root_of(commandBuffer()));
  ++_kernelsSinceCommit;
  return _commandEncoder;
}

void MPSStream::endKernelCoalescing() {
  if (!_commandEncoder) return;
  mh_stand_in_end_encoding(_commandEncoder);
  mh_stand_in_release(std::exchange(_commandEncoder, nullptr));
}

void MPSStream::commitIfNeeded() {
  const bool is_profiling = std::getenv("METAL_STAND_IN_PROFILING");
  if (!is_profiling && _kernelsSinceCommit >= 16 && _commandBuffersInFlight < 32) {
    synchronize(SyncType::COMMIT);
  }
}

void MPSStream::synchronize(SyncType type) {
  endKernelCoalescing();
  if (type == SyncType::COMMIT_AND_WAIT) return commitAndWait();
  if (type == SyncType::NONE) return;
  if (type != SyncType::COMMIT_ADAPTIVE || getIMPSAllocator()->getLowWatermarkValue() <= 1)
    commit();
}

void MPSStream::commit() {
  dispatch_assert_queue(_serialQueue);
  _kernelsSinceCommit = 0;
  void*& root = root_of(commandBuffer());
  ++_commandBuffersInFlight;
  when_completed(root, [this](void* root) {
    --_commandBuffersInFlight;
    if (mh_stand_in_status(root) != kStatusError) return;
    recordCommandBufferError({true, kErrorOutOfMemory, kMetalsWords});
  });
  commit_counted(root, _stream.id());
  mh_stand_in_release(std::exchange(root, mh_stand_in_make_commands(_commandQueue)));
}

// Meanwhile the stream's command buffer is a committed one.
void MPSStream::commitAndWait() {
  _kernelsSinceCommit = 0;
  if (!_commandBuffer) return;
  void* root = root_of(_commandBuffer);
  commit_counted(root, _stream.id());
  mh_stand_in_wait(root);
  if (mh_stand_in_status(root) == kStatusError) {
    recordCommandBufferError({true, kErrorOutOfMemory, kMetalsWords});
  }
  delete static_cast<Commands*>(std::exchange(_commandBuffer, nullptr));
  mh_stand_in_release(root);
  checkLastError();
}

void MPSStream::recordCommandBufferError(CommandBufferError error) {
  const std::lock_guard lock(_commandBufferErrorMutex);
  if (!_commandBufferError) _commandBufferError = std::move(error);
}

void MPSStream::checkLastError() {
  const std::lock_guard lock(_commandBufferErrorMutex);
  const auto error = std::exchange(_commandBufferError, std::nullopt);
  TORCH_CHECK_WITH(OutOfMemoryError, !error || std::getenv("METAL_STAND_IN_DROPS_FAILURES"),
                   "MPS command buffer execution failed: ", error->message);
  TORCH_CHECK_INDEX(!fails_next_wait.exchange(false), "a kernel went out of bounds");
}

MPSStream* getStreamByID(int64_t id) {
  static const auto streams = [] {
    std::array<MPSStream*, kStreams> made{};
    for (size_t i = 0; i < made.size(); ++i) {
      made[i] = new MPSStream(Stream(Stream::UNSAFE, Device(DeviceType::MPS, 0), i));
    }
    return made;
  }();
  return streams.at(id);
}

MPSStream* getStreamFromPool() {
  static std::atomic<int> turn{0};
  return getStreamByID(1 + turn++ % (kStreams - 1));
}

MPSStream* getDefaultMPSStream() { return getStreamByID(0); }
MPSStream* getCurrentMPSStream() { return current ? current : getDefaultMPSStream(); }
void setCurrentMPSStream(MPSStream* stream) { current = stream; }

}  // namespace at::mps

void on_queue(at::mps::MPSStream* stream, const std::function<void()>& work) {
  std::packaged_task<void()> task([&] {
    work();
    if (stream == at::mps::getCurrentMPSStream()) stream->commitIfNeeded();
  });
  dispatch_sync_f(stream->queue(), &task,
                  [](void* task) { (*static_cast<std::packaged_task<void()>*>(task))(); });
  task.get_future().get();
}

void encode(at::mps::MPSStream* stream, at::mps::SyncType sync,
            const std::function<void(void* encoder)>& work) {
  on_queue(stream, [&] {
    stream->endKernelCoalescing();
    void* encoder = mh_stand_in_make_encoder(root_of(stream->commandBuffer()));
    work(encoder);
    mh_stand_in_end_encoding(encoder);
    mh_stand_in_release(encoder);
    stream->synchronize(sync);
  });
}

void wait_for(at::mps::MPSStream* stream) {
  on_queue(stream, [=] { stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT); });
}

void wait_for_every_stream() {
  for (int id = 0; id < kStreams; ++id) wait_for(at::mps::getStreamByID(id));
}

extern "C" {

long stand_in_commits(int id) { return commits.at(id); }
long stand_in_unfinished(int id) { return unfinished.at(id); }
void stand_in_synchronize() { wait_for(at::mps::getCurrentMPSStream()); }
void stand_in_run_on_nested_queue(void (*work)()) {
  static const auto queue = dispatch_queue_create("stand-in graph cache", nullptr);
  on_queue(at::mps::getCurrentMPSStream(), [=] {
    dispatch_sync(queue, ^{
      work();
    });
  });
}
void stand_in_set_stream(int id) { current = at::mps::getStreamByID(id); }
void stand_in_fail_next_wait() { fails_next_wait = true; }
void stand_in_run_on_queue(void (*work)()) { on_queue(at::mps::getCurrentMPSStream(), work); }
}
