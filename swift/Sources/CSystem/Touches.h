/* Linux's calls for seeing which pages are touched, and for waking the thread that looks. */
#ifndef METALHEAP_TOUCHES_H
#define METALHEAP_TOUCHES_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__

#include <sys/syscall.h>
#include <sys/uio.h>

enum { SYS_SPOTS = 8 };

/* At how many of SYS_SPOTS places, `step` bytes apart, 64 bytes are not all zero, or -1. The kernel
 * does the reading, so it is safe whatever the memory's owner is doing. */
static inline int sys_count_nonzero(uintptr_t address, size_t step) {
  uint64_t words[SYS_SPOTS][8] = {{0}};
  struct iovec copy = {words, sizeof words}, spots[SYS_SPOTS];
  for (size_t i = 0; i < SYS_SPOTS; ++i) {
    spots[i].iov_base = (void*)(address + i * step);
    spots[i].iov_len = sizeof words[i];
  }
  if (syscall(SYS_process_vm_readv, (long)getpid(), &copy, 1L, spots, (long)SYS_SPOTS, 0L) < 0) {
    return -1;
  }
  int nonzero = 0;
  for (size_t i = 0; i < SYS_SPOTS; ++i) {
    uint64_t bits = 0;
    for (size_t j = 0; j < 8; ++j) bits |= words[i][j];
    nonzero += bits != 0;
  }
  return nonzero;
}

/* Sleeps until the word is raised or the time has passed, and lowers it. */
static inline void sys_await_flag(uint32_t* word, int64_t nanoseconds) {
  const long wait_private = 128;
  const struct timespec time = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  syscall(SYS_futex, word, wait_private, 0L, &time);
  __atomic_store_n(word, 0, __ATOMIC_SEQ_CST);
}

static inline void sys_raise_flag(uint32_t* word) {
  const long wake_private = 129;
  if (!__atomic_exchange_n(word, 1, __ATOMIC_SEQ_CST)) syscall(SYS_futex, word, wake_private, 1L);
}

#else

/* Elsewhere nothing is urgent, as there are no huge pages. */
static inline void sys_await_flag(uint32_t* word, int64_t nanoseconds) {
  (void)word;
  usleep((useconds_t)(nanoseconds / 1000));
}

static inline void sys_raise_flag(uint32_t* word) { (void)word; }

#endif

#endif
