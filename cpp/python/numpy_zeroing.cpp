#include "numpy_zeroing.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace {

// A huge page.
constexpr size_t kChunk = 2 << 20;

// Reading a hole in the spill file dirties nothing.
void zero_spilled(char* part, size_t length) {
  bool is_zero = length == kChunk && part[0] == 0 && std::memcmp(part, part + 1, kChunk - 1) == 0;
  if (!is_zero) std::memset(part, 0, length);
}

#ifdef __linux__

// Only Linux promises that dropped pages read as zero.
bool drop(char* pages, size_t length) { return madvise(pages, length, MADV_DONTNEED) == 0; }

// Writes the system pages that are in RAM. The others are dropped, as they may be swapped out.
void zero_resident(char* part, size_t length) {
  const size_t page = getpagesize();
  const size_t lead = std::min(-reinterpret_cast<uintptr_t>(part) % page, length);
  const size_t count = (length - lead) / page;
  char* const pages = part + lead;
  unsigned char states[kChunk / 4096];
  if (mincore(pages, count * page, states) != 0) std::fill_n(states, count, 1);
  for (size_t first = 0, end = 0; first < count; first = end) {
    const bool is_in_ram = states[first] & 1;
    while (end < count && (states[end] & 1) == is_in_ram) ++end;
    char* const run = pages + first * page;
    const size_t bytes = (end - first) * page;
    if (is_in_ram || !drop(run, bytes)) std::memset(run, 0, bytes);
  }
  // Last, since touching these may bring in a whole huge page.
  std::memset(part, 0, lead);
  std::memset(pages + count * page, 0, length - lead - count * page);
}

#else

void zero_resident(char* part, size_t length) { std::memset(part, 0, length); }

#endif

}  // namespace

void zero_lazily(void* address, size_t size, bool is_spilled) {
  const auto zero = is_spilled ? zero_spilled : zero_resident;
  char* const end = static_cast<char*>(address) + size;
  for (char* part = static_cast<char*>(address); part < end;) {
    size_t length =
        std::min<size_t>(end - part, kChunk - reinterpret_cast<uintptr_t>(part) % kChunk);
    zero(part, length);
    part += length;
  }
}
