// The stand-in driver's streams, events and queued work.
#include "state.h"

namespace {

CUstream resolve(CUstream stream) {
  const int gpu = current_gpu();
  if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    return &state.contexts[gpu].default_stream;
  }
  require(std::ranges::count(state.all_streams(), stream), "used something that is not a stream");
  require(!stream->is_destroyed, "used a destroyed stream");
  return stream;
}

size_t end_of(CUstream stream) { return stream->finished + stream->queue.size(); }

// False if some of that work is waiting for the host.
bool try_until(CUstream stream, size_t mark) {
  for (; stream->finished < mark; ++stream->finished) {
    if (!stream->queue.front().run()) return false;
    stream->queue.pop_front();
  }
  return true;
}

bool try_until(const std::map<CUstream, size_t>& marks) {
  return std::ranges::all_of(marks, [](auto& mark) { return try_until(mark.first, mark.second); });
}

void run_until(CUstream stream, size_t mark) {
  require(try_until(stream, mark), "hang: the host waits for work that waits for the host");
}

// Visits the bytes behind a range of addresses, a page at a time, as `gpu` reaches them.
void visit(int gpu, CUdeviceptr start, size_t size,
           const std::function<void(char* bytes, size_t done, size_t length)>& body) {
  for (size_t done = 0, length = 0; done < size; done += length) {
    const size_t within = (start + done) % kPage;
    const auto mapping = state.mappings.find(start + done - within);
    require(mapping != state.mappings.end(), "illegal address: it is not mapped");
    require(mapping->second.users.count(gpu), "illegal address: this GPU has no access");
    length = std::min(size - done, kPage - within);
    body(mapping->second.page->bytes + within, done, length);
  }
}

void read(int gpu, void* target, CUdeviceptr source, size_t size) {
  visit(gpu, source, size, [&](char* bytes, size_t done, size_t length) {
    memcpy(static_cast<char*>(target) + done, bytes, length);
  });
}

void write(int gpu, CUdeviceptr target, const void* source, size_t size) {
  visit(gpu, target, size, [&](char* bytes, size_t done, size_t length) {
    memcpy(bytes, static_cast<const char*>(source) + done, length);
  });
}

CUresult enqueue(CUstream stream, Operation operation) {
  stream = resolve(stream);
  if (!stream->is_capturing) stream->queue.push_back(std::move(operation));
  if (kHasCpuAccess) run_until(stream, end_of(stream));
  return CUDA_SUCCESS;
}

bool is_exempt() { return !state.is_capturing() || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED; }

CUevent known(CUevent event) {
  require(state.events.count(event), "used something that is not an event");
  return event;
}

}  // namespace

// ---- Streams ----

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER();
  *stream = &state.streams.emplace_back();
  (*stream)->gpu = current_gpu();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER();
  resolve(stream)->is_destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  run_until(resolve(stream), end_of(resolve(stream)));
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER();
  return resolve(stream)->queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuCtxSynchronize() {
  ENTER();
  require(!state.is_capturing(), "waited during a capture");
  for (CUstream stream : state.all_streams()) {
    if (stream->gpu == current_gpu()) run_until(stream, end_of(stream));
  }
  return CUDA_SUCCESS;
}

// ---- Captures ----

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ENTER();
  resolve(stream)->is_capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER();
  resolve(stream)->is_capturing = false;
  *graph = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  ENTER();
  *status = resolve(stream)->is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                          : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(capture_mode, *mode);
  return CUDA_SUCCESS;
}

// ---- Events ----

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER();
  state.events.insert(*event = new CUevent_st{current_gpu(), {}});
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER();
  state.events.erase(known(event));
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  stream = resolve(stream);
  require(!stream->is_capturing, "recorded an event into a graph");
  if (known(event)->gpu != stream->gpu) return CUDA_ERROR_INVALID_HANDLE;
  event->marks = {{stream, end_of(stream)}};
  return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  ENTER();
  require(!state.is_capturing(), "recorded a context's event during a capture");
  if (known(event)->gpu != context->gpu) return CUDA_ERROR_INVALID_HANDLE;
  for (CUstream stream : state.all_streams()) {
    if (stream->gpu == context->gpu) event->marks[stream] = end_of(stream);
  }
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  require(is_exempt(), "asked about an event during a capture");
  const auto is_past = [](auto& mark) { return mark.first->finished >= mark.second; };
  if (std::ranges::all_of(known(event)->marks, is_past)) return CUDA_SUCCESS;
  // A program that does nothing but ask is waiting.
  return ++state.polls > 100 && try_until(event->marks) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  require(is_exempt(), "waited for an event during a capture");
  for (const auto& [stream, mark] : known(event)->marks) run_until(stream, mark);
  return CUDA_SUCCESS;
}

// Nothing takes any time here. The header would give it the name of a later version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER();
  *milliseconds = 0;
  return cuEventQuery(start) == CUDA_SUCCESS ? cuEventQuery(end) : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER();
  require(!resolve(stream)->is_capturing, "made a graph wait for work outside it");
  return enqueue(stream, {[marks = known(event)->marks] { return try_until(marks); }, {}});
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  ENTER();
  require(!state.is_capturing(), "made a context wait during a capture");
  for (CUstream stream : state.all_streams()) {
    if (stream->gpu != context->gpu) continue;
    stream->queue.push_back({[marks = known(event)->marks] { return try_until(marks); }, {}});
  }
  return CUDA_SUCCESS;
}

// The word is the host's own, and must equal the value.
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr word, cuuint32_t value, unsigned) {
  ENTER();
  return enqueue(stream, {[=] { return *reinterpret_cast<cuuint32_t*>(word) == value; }, {}});
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  ENTER();
  *context = &state.contexts[resolve(stream)->gpu];
  return CUDA_SUCCESS;
}

// ---- Work ----

// Only ever a delay, which here is as long as the test lets it be.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn, void*) {
  ENTER();
  return enqueue(stream, {[] { return true; }, {}});
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t size, CUstream stream) {
  ENTER();
  const auto fill = [=, gpu = current_gpu()] {
    visit(gpu, target, size,
          [=](char* bytes, size_t, size_t length) { memset(bytes, byte, length); });
    return true;
  };
  return enqueue(stream, {fill, {{target, size}}});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  ENTER();
  const auto copy = [=, gpu = current_gpu()] {
    std::vector<char> bytes(size);
    read(gpu, bytes.data(), source, size);
    write(gpu, target, bytes.data(), size);
    return true;
  };
  return enqueue(stream, {copy, {{target, size}, {source, size}}});
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  ENTER();
  return cuMemcpyDtoDAsync(target, source, size, stream);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t size) {
  ENTER();
  cuStreamSynchronize(nullptr);
  read(current_gpu(), target, source, size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t size) {
  ENTER();
  cuStreamSynchronize(nullptr);
  write(current_gpu(), target, source, size);
  return CUDA_SUCCESS;
}
