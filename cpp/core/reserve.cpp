// Memory for the library's own use once malloc has none, which is just when the slow path runs.
//
// Swift ends the process when an array or a string cannot be had. On Linux its runtime is linked
// into this library, so the linker's --wrap sends its requests here, and those of nothing else.

#include <malloc.h>
#include <pthread.h>

#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

namespace {

// Untouched, and so free of cost, until it is needed.
constexpr size_t kSize = 8 << 20;
// Records come from calloc and can do without, so they leave the rest to what cannot.
constexpr size_t kSizeForRecords = kSize / 2;
// Also the alignment of every piece.
constexpr size_t kHeader = 64;

// Pieces are powers of two, and a freed one serves only its own size again.
struct Piece {
  size_t order;
  Piece* next_free;
};

alignas(kHeader) std::byte bytes[kSize];
size_t taken = 0;
Piece* free_pieces[64];
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// Before the allocators' own handlers, so that those can still draw on the reserve.
const int fork_handlers =
    pthread_atfork([] { pthread_mutex_lock(&mutex); }, [] { pthread_mutex_unlock(&mutex); },
                   [] { pthread_mutex_unlock(&mutex); });

Piece* piece_of(void* address) {
  const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(bytes);
  return offset < kSize ? reinterpret_cast<Piece*>(bytes + offset - kHeader) : nullptr;
}

size_t capacity(const Piece* piece) { return (size_t{1} << piece->order) - kHeader; }

void* draw(size_t size, size_t bound = kSize) {
  if (size > bound) return nullptr;
  const size_t order = std::bit_width(size + kHeader);
  pthread_mutex_lock(&mutex);
  Piece* piece = free_pieces[order];
  if (piece) {
    free_pieces[order] = piece->next_free;
  } else if (taken + (size_t{1} << order) <= bound) {
    piece = reinterpret_cast<Piece*>(bytes + taken);
    piece->order = order;
    taken += size_t{1} << order;
  }
  pthread_mutex_unlock(&mutex);
  return piece ? reinterpret_cast<std::byte*>(piece) + kHeader : nullptr;
}

}  // namespace

extern "C" {

void* __real_malloc(size_t size);
void* __real_calloc(size_t count, size_t size);
void* __real_realloc(void* address, size_t size);
int __real_posix_memalign(void** address, size_t alignment, size_t size);
void __real_free(void* address);
size_t __real_malloc_usable_size(void* address);

void* __wrap_malloc(size_t size) {
  void* address = __real_malloc(size);
  return address ? address : draw(size);
}

void* __wrap_calloc(size_t count, size_t size) {
  void* address = __real_calloc(count, size);
  if (address || __builtin_mul_overflow(count, size, &size)) return address;
  address = draw(size, kSizeForRecords);
  return address ? std::memset(address, 0, size) : nullptr;
}

int __wrap_posix_memalign(void** address, size_t alignment, size_t size) {
  const int status = __real_posix_memalign(address, alignment, size);
  if (status != ENOMEM || alignment > kHeader) return status;
  *address = draw(size);
  return *address ? 0 : ENOMEM;
}

void __wrap_free(void* address) {
  Piece* piece = piece_of(address);
  if (!piece) return __real_free(address);
  pthread_mutex_lock(&mutex);
  piece->next_free = free_pieces[piece->order];
  free_pieces[piece->order] = piece;
  pthread_mutex_unlock(&mutex);
}

size_t __wrap_malloc_usable_size(void* address) {
  const Piece* piece = piece_of(address);
  return piece ? capacity(piece) : __real_malloc_usable_size(address);
}

void* __wrap_realloc(void* address, size_t size) {
  if (!piece_of(address)) {
    void* moved = __real_realloc(address, size);
    if (moved || size == 0) return moved;
  }
  void* moved = __wrap_malloc(size);
  if (!moved || !address) return moved;
  const size_t old_size = __wrap_malloc_usable_size(address);
  std::memcpy(moved, address, old_size < size ? old_size : size);
  __wrap_free(address);
  return moved;
}

// The runtime's metadata comes from operator new and delete, plain or aligned.
void* __real__Znwm(size_t size);
void* __real__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment);
void __real__ZdlPvm(void* address, size_t size);
void __real__ZdlPvmSt11align_val_t(void* address, size_t size, std::align_val_t alignment);

void* __wrap__Znwm(size_t size) {
  void* address = operator new(size, std::nothrow);
  if (!address) address = draw(size);
  return address ? address : __real__Znwm(size);
}

void* __wrap__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment) {
  void* address = operator new(size, alignment, std::nothrow);
  if (!address && static_cast<size_t>(alignment) <= kHeader) address = draw(size);
  return address ? address : __real__ZnwmSt11align_val_t(size, alignment);
}

void __wrap__ZdlPvm(void* address, size_t size) {
  piece_of(address) ? __wrap_free(address) : __real__ZdlPvm(address, size);
}

void __wrap__ZdlPvmSt11align_val_t(void* address, size_t size, std::align_val_t alignment) {
  piece_of(address) ? __wrap_free(address)
                    : __real__ZdlPvmSt11align_val_t(address, size, alignment);
}

// Swift 6.0's runtime gives no size.
void __real__ZdlPv(void* address);
void __real__ZdlPvSt11align_val_t(void* address, std::align_val_t alignment);

void __wrap__ZdlPv(void* address) {
  piece_of(address) ? __wrap_free(address) : __real__ZdlPv(address);
}

void __wrap__ZdlPvSt11align_val_t(void* address, std::align_val_t alignment) {
  piece_of(address) ? __wrap_free(address) : __real__ZdlPvSt11align_val_t(address, alignment);
}

}  // extern "C"
