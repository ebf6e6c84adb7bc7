// A strict stand-in for the CUDA driver, compiled against NVIDIA's own header.
//
// Pages have real bytes. Queued work runs as late as it legally can, so that a missing wait
// corrupts data every time. Whatever would fault on a GPU, or spoil a capture, aborts the process.
#pragma once

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

constexpr size_t kGranularity = 2 << 20;
constexpr size_t kPage = 2 * kGranularity;  // The one size of page that is modelled.
constexpr size_t kAllBytes = 1ull << 38;
constexpr int kHost = -1, kAnotherProcess = -2;

inline void require(bool is_true, const char* complaint) {
  if (is_true) return;
  fprintf(stderr, "stand-in CUDA driver: %s\n", complaint);
  abort();
}

inline int setting(const char* name, int otherwise) {
  const char* text = getenv(name);
  return text ? atoi(text) : otherwise;
}

// Then its memory can back CPU tensors. Their kernels run at once, so all other work must too.
inline const bool kHasCpuAccess = setting("STANDIN_CPU_ACCESS", 0);

inline char* map_file(int file, size_t offset, size_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  require(bytes != MAP_FAILED, "cannot map the file behind the pages");
  return static_cast<char*>(bytes);
}

struct Page {
  int owner;
  char* bytes;
  int handle_types = 0;
  int references = 1;
};

struct Mapping {
  Page* page;
  std::set<int> users;
};

struct Operation {
  // False if it is waiting for the host.
  std::function<bool()> run;
  std::vector<std::pair<CUdeviceptr, size_t>> ranges;
};

struct CUstream_st {
  int gpu = 0;
  std::deque<Operation> queue;
  size_t finished = 0;
  bool is_capturing = false;
  bool is_destroyed = false;
};

struct CUevent_st {
  int gpu;
  // How many operations each stream must have finished.
  std::map<CUstream, size_t> marks;
};

struct CUctx_st {
  int gpu = 0;
  int references = 0;
  CUstream_st default_stream;
};

struct State {
  State() { require(ftruncate(file, kAllBytes) == 0, "cannot size the file behind the pages"); }

  std::recursive_mutex mutex;
  bool is_started = false;
  std::map<int, CUctx_st> contexts;
  std::deque<CUstream_st> streams;
  std::set<CUevent> events;

  // Far from anything that the CPU has mapped, so that touching it there crashes.
  CUdeviceptr next_address = 1ull << 50;
  std::map<CUdeviceptr, size_t> reservations;
  std::map<CUdeviceptr, Mapping> mappings;
  std::multiset<Page*> handles;
  std::map<int, size_t> held;
  // A file, so that another process can map a page of it.
  int file = memfd_create("stand-in GPU", MFD_CLOEXEC);
  char* bytes = map_file(file, 0, kAllBytes);
  size_t next_offset = 0;
  std::vector<size_t> spare_offsets;

  std::map<std::string, long> calls;
  std::string failing;
  long failing_call = 0;
  std::atomic<bool> stalls_unmapping = false, is_unmapping_stalled = false;

  // How often in a row the program has found an event not ready, and done nothing else.
  int polls = 0;

  bool fails(const char* name) {
    if (name != std::string_view("cuEventQuery") && !strstr(name, "CtxPush")) polls = 0;
    ++calls[""];
    return ++calls[name] == failing_call && failing == name;
  }

  size_t take_offset() {
    if (spare_offsets.empty()) return (next_offset += kPage) - kPage;
    const size_t offset = spare_offsets.back();
    spare_offsets.pop_back();
    return offset;
  }

  // Newest first.
  std::vector<CUstream> all_streams() {
    std::vector<CUstream> all;
    for (auto stream = streams.rbegin(); stream != streams.rend(); ++stream)
      all.push_back(&*stream);
    for (auto& [gpu, context] : contexts) {
      context.default_stream.gpu = gpu;
      all.push_back(&context.default_stream);
    }
    return all;
  }

  bool is_capturing() { return std::ranges::any_of(streams, &CUstream_st::is_capturing); }

  bool is_in_use(CUdeviceptr address, size_t size) {
    for (CUstream stream : all_streams()) {
      for (const Operation& operation : stream->queue) {
        for (const auto& [start, length] : operation.ranges) {
          if (start < address + size && address < start + length) return true;
        }
      }
    }
    return false;
  }
};

inline State& state = *new State;
inline thread_local std::vector<CUcontext> context_stack;

inline thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

inline int current_gpu() {
  require(!context_stack.empty(), "this call needs a current context");
  return context_stack.back()->gpu;
}

// Opens each entry point.
#define ENTER()                      \
  std::lock_guard lock(state.mutex); \
  if (state.fails(__func__)) return CUDA_ERROR_OUT_OF_MEMORY
