// at::mps::MPSStream as torch's header declares it, on real dispatch queues and the stand-in GPU.
#include <ATen/mps/MPSAllocatorInterface.h>
#include <c10/metal/error.h>

#include <array>
#include <atomic>
#include <future>

#include "gpu.h"

namespace {

thread_local int current_id = 0;
std::atomic<bool> fails_next_wait{false};
std::atomic<int> torch_minor{13};
std::array<int, 3> kernels_since_commit{};

at::mps::MPSStream* stream_with_id(int id) {
  static const auto streams = [] {
    std::array<at::mps::MPSStream*, 3> made{};
    for (size_t i = 0; i < made.size(); ++i) {
      const c10::Device device(c10::DeviceType::MPS, 0);
      made[i] = new at::mps::MPSStream(c10::Stream(c10::Stream::UNSAFE, device, i));
    }
    return made;
  }();
  return streams.at(id);
}

}  // namespace

namespace at::mps {

MPSStream::MPSStream(Stream stream)
    : _stream(stream),
      _commandQueue(mh_stand_in_make_stream()),
      _serialQueue(dispatch_queue_create("stand-in stream", nullptr)),
      _errorBuffer(mh_stand_in_make_buffer(sizeof(c10::metal::ErrorMessages))) {}

// An MPSCommandBuffer outlasts its commits, so the stand-in's whole stream plays that part.
MPSCommandBuffer_t MPSStream::commandBuffer() {
  dispatch_assert_queue(_serialQueue);
  TORCH_INTERNAL_ASSERT(has_autorelease_pool(), "a new command buffer would leak");
  return _commandQueue;
}

// Like torch 2.13 and 2.14, it never reads a command buffer's status.
void MPSStream::synchronize(SyncType type) {
  dispatch_assert_queue(_serialQueue);
  if (type == SyncType::COMMIT_ADAPTIVE && getIMPSAllocator()->getLowWatermarkValue() > 1) return;
  kernels_since_commit.at(_stream.id()) = 0;
  mh_stand_in_commit(_commandQueue, type == SyncType::COMMIT_AND_WAIT);
  if (type == SyncType::COMMIT_AND_WAIT) checkLastError();
}

MTLBuffer_t MPSStream::getErrorBuffer() { return _errorBuffer; }

void MPSStream::checkLastError() {
  TORCH_CHECK_INDEX(!fails_next_wait.exchange(false), "a kernel went out of bounds");
  auto& errors = *reinterpret_cast<c10::metal::ErrorMessages*>(mh_stand_in_contents(_errorBuffer));
  if (std::exchange(errors.count, 0) == 0) return;
  const auto& first = errors.msg[0];
  throw c10::AcceleratorError({first.func, first.file, first.line}, 1, first.message);
}

MPSStream* getDefaultMPSStream() { return stream_with_id(0); }
MPSStream* getCurrentMPSStream() { return stream_with_id(current_id); }

}  // namespace at::mps

void on_queue(at::mps::MPSStream* stream, const std::function<void()>& work) {
  std::packaged_task<void()> task(work);
  dispatch_sync_f(stream->queue(), &task,
                  [](void* task) { (*static_cast<std::packaged_task<void()>*>(task))(); });
  task.get_future().get();
}

void encode_kernel(at::mps::MPSStream* stream, const std::function<void()>& work) {
  on_queue(stream, [&] {
    work();
    if (++kernels_since_commit.at(stream->unwrap().id()) >= 16 && torch_minor >= 16 &&
        mh_stand_in_unfinished(stream->commandQueue()) < 32) {
      stream->synchronize(at::mps::SyncType::COMMIT);
    }
  });
}

void encode_graph(at::mps::MPSStream* stream, const std::function<void()>& work) {
  on_queue(stream, [&] {
    work();
    stream->synchronize(at::mps::SyncType::COMMIT_ADAPTIVE);
  });
}

void wait_for(at::mps::MPSStream* stream) {
  on_queue(stream, [=] { stream->synchronize(at::mps::SyncType::COMMIT_AND_WAIT); });
}

extern "C" {

void stand_in_commit_as_torch(int minor) { torch_minor = minor; }
long stand_in_unfinished() {
  return mh_stand_in_unfinished(at::mps::getCurrentMPSStream()->commandQueue());
}
void stand_in_synchronize() { wait_for(at::mps::getCurrentMPSStream()); }
void stand_in_run_empty_graph() {
  encode_graph(at::mps::getCurrentMPSStream(), [] {});
}
void stand_in_run_on_nested_queue(void (*work)()) {
  static const auto queue = dispatch_queue_create("stand-in graph cache", nullptr);
  on_queue(at::mps::getCurrentMPSStream(), [=] {
    dispatch_sync(queue, ^{
      work();
    });
  });
}
void stand_in_set_stream(int id) { current_id = id; }
void stand_in_fail_next_wait() { fails_next_wait = true; }
void stand_in_run_on_queue(void (*work)()) { on_queue(at::mps::getCurrentMPSStream(), work); }
}
