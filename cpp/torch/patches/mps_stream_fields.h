// Private fields of torch's MPSStream. They say whether a stream has work without touching it, and
// let torch be the one to commit. The header's hash fixes their names and places, and
// Queue::try_stream() checks what they do.
#pragma once

#include <ATen/mps/MPSStream.h>

#include <cstdint>
#include <mutex>

namespace metalheap::mps::fields {

using at::mps::MPSStream;

// C++ checks no access in the arguments of an explicit instantiation.
template <class Name, auto kMember>
struct Reveal {
  friend auto member(Name) { return kMember; }
};

#define METALHEAP_REVEAL(Name, field) \
  struct Name {                       \
    friend auto member(Name);         \
  };                                  \
  template struct Reveal<Name, &MPSStream::field>

METALHEAP_REVEAL(Commands, _commandBuffer);
METALHEAP_REVEAL(Kernels, _kernelsSinceCommit);
METALHEAP_REVEAL(InFlight, _commandBuffersInFlight);
METALHEAP_REVEAL(Error, _commandBufferError);
METALHEAP_REVEAL(ErrorMutex, _commandBufferErrorMutex);
#undef METALHEAP_REVEAL

// Null from a synchronize until the next work is encoded. Any thread may ask.
inline void* open_commands(MPSStream* stream) {
  return __atomic_load_n(&(stream->*member(Commands{})), __ATOMIC_ACQUIRE);
}

inline uint32_t in_flight(MPSStream* stream) { return stream->*member(InFlight{}); }

inline bool is_idle(MPSStream* stream) { return !open_commands(stream) && in_flight(stream) == 0; }

// On the stream's queue. torch commits at the end of a kernel once enough have been encoded, so
// this has it commit at the end of the next one.
inline void bring_commit_forward(MPSStream* stream) { stream->*member(Kernels{}) = 1u << 30; }

// The stream's next synchronize raises as it would had Metal found no memory for a command buffer.
inline void rehearse_failure(MPSStream* stream) {
  constexpr int32_t kErrorOutOfMemory = 8;  // MTLCommandBufferError
  const std::lock_guard lock(stream->*member(ErrorMutex{}));
  stream->*member(Error{}) = {{true, kErrorOutOfMemory, "a rehearsal"}};
}

}  // namespace metalheap::mps::fields
