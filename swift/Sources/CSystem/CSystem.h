/* What Swift cannot say itself: atomics before macOS 15, variadic calls, and Linux extensions. */
#ifndef METALHEAP_CSYSTEM_H
#define METALHEAP_CSYSTEM_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <semaphore.h>
#include <sys/syscall.h>
#else
#include <sys/sysctl.h>
#endif

static inline uintptr_t sys_load(const uintptr_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static inline void sys_store(uintptr_t* word, uintptr_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static inline uintptr_t sys_exchange(uintptr_t* word, uintptr_t value) {
  return __atomic_exchange_n(word, value, __ATOMIC_ACQUIRE);
}

static inline void sys_add(uintptr_t* word, intptr_t amount) {
  __atomic_add_fetch(word, (uintptr_t)amount, __ATOMIC_RELAXED);
}

static inline bool sys_replace(uintptr_t* word, uintptr_t old, uintptr_t value) {
  return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static inline void sys_keep_program_order(void) { __atomic_signal_fence(__ATOMIC_SEQ_CST); }

static inline void sys_pause(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static inline bool sys_prepare_to_fence_threads(void) {
#ifdef __linux__
  const long register_private_expedited = 16;
  return syscall(SYS_membarrier, register_private_expedited, 0L, 0L) == 0;
#else
  return false;
#endif
}

/* Acts as a full memory barrier in every thread of the process. */
static inline void sys_fence_threads(void) {
#ifdef __linux__
  const long private_expedited = 8;
  /* Should a later seccomp filter forbid it, other cores drain their stores long before this ends.
   */
  if (syscall(SYS_membarrier, private_expedited, 0L, 0L) != 0) usleep(1000);
#endif
}

static inline uintptr_t sys_thread_identity(void) {
#ifdef __linux__
  return (uintptr_t)__builtin_thread_pointer();
#else
  return (uintptr_t)pthread_self();
#endif
}

static inline clockid_t sys_monotonic_clock(void) { return CLOCK_MONOTONIC; }

static inline int sys_errno(void) { return errno; }

/* The soft limit, or -1 for none. */
static inline int64_t sys_soft_limit(int resource) {
  struct rlimit limit;
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)INT64_MAX) return -1;
  return (int64_t)limit.rlim_cur;
}

static inline int64_t sys_data_limit(void) { return sys_soft_limit(RLIMIT_DATA); }
static inline int64_t sys_address_limit(void) { return sys_soft_limit(RLIMIT_AS); }
static inline int64_t sys_file_size_limit(void) { return sys_soft_limit(RLIMIT_FSIZE); }
static inline int64_t sys_descriptor_limit(void) { return sys_soft_limit(RLIMIT_NOFILE); }

/* Of all the process's threads so far. */
static inline void sys_get_activity(int64_t* faults, int64_t* nanoseconds) {
  struct rusage usage = {0};
  struct timespec time = {0};
  getrusage(RUSAGE_SELF, &usage);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  *faults = usage.ru_minflt + usage.ru_majflt;
  *nanoseconds = time.tv_sec * 1000000000 + time.tv_nsec;
}

#ifdef __linux__

/* Moves the pages and leaves the source mapped, so that no other thread's mmap can land there. */
static inline int sys_move_pages(uintptr_t source, uintptr_t target, size_t length) {
  const long may_move = 1, fixed = 2, keep_source = 4;
  const long flags = may_move | fixed | keep_source;
  return syscall(SYS_mremap, source, length, length, flags, target) == -1 ? -1 : 0;
}

#endif

#endif
