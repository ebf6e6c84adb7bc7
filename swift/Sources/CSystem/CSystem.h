/* What Swift cannot say itself: atomics before macOS 15, variadic calls, and Linux extensions. */
#ifndef METALHEAP_CSYSTEM_H
#define METALHEAP_CSYSTEM_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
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
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#else
#include <sys/mount.h>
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

static inline int sys_open_for_reading(const char* path) {
  return open(path, O_RDONLY | O_CLOEXEC);
}

static inline int sys_send_byte(int pipe) { return (int)write(pipe, "", 1); }

static inline int sys_close_on_exec(int file) { return fcntl(file, F_SETFD, FD_CLOEXEC); }

/* The soft limit, or -1 for none. */
static inline int64_t sys_soft_limit(int resource) {
  struct rlimit limit;
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)INT64_MAX) return -1;
  return (int64_t)limit.rlim_cur;
}

static inline int64_t sys_data_limit(void) { return sys_soft_limit(RLIMIT_DATA); }
static inline int64_t sys_address_limit(void) { return sys_soft_limit(RLIMIT_AS); }
static inline int64_t sys_file_size_limit(void) { return sys_soft_limit(RLIMIT_FSIZE); }

/* The bytes that a user may still write to the folder's file system, and whether it is RAM. */
static inline int sys_disk_room(const char* folder, int64_t* room, bool* is_in_ram) {
  struct statfs disk;
  if (statfs(folder, &disk) != 0) return -1;
  *room = (int64_t)disk.f_bavail * (int64_t)disk.f_bsize;
#ifdef __linux__
  const uint32_t tmpfs = 0x01021994, ramfs = 0x858458f6;
  *is_in_ram = (uint32_t)disk.f_type == tmpfs || (uint32_t)disk.f_type == ramfs;
#else
  *is_in_ram = strcmp(disk.f_fstypename, "tmpfs") == 0;
#endif
  return 0;
}

static inline int sys_disk_room_under_file(int file, int64_t* room) {
  struct statfs disk;
  if (fstatfs(file, &disk) != 0) return -1;
  *room = (int64_t)disk.f_bavail * (int64_t)disk.f_bsize;
  return 0;
}

#ifdef __linux__

/* Moves the pages and leaves the source mapped, so that no other thread's mmap can land there. */
static inline int sys_move_pages(uintptr_t source, uintptr_t target, size_t length) {
  const long may_move = 1, fixed = 2, keep_source = 4;
  const long flags = may_move | fixed | keep_source;
  return syscall(SYS_mremap, source, length, length, flags, target) == -1 ? -1 : 0;
}

static inline int sys_reserve_disk(int file, int64_t offset, int64_t length) {
  return (int)syscall(SYS_fallocate, (long)file, 0L, offset, length);
}

static inline int sys_punch_hole(int file, int64_t offset, int64_t length) {
  const long keep_size = 1, punch_hole = 2;
  return (int)syscall(SYS_fallocate, (long)file, keep_size | punch_hole, offset, length);
}

/* A file that never has a name, so that no crash can leave it behind. */
static inline int sys_open_nameless(const char* folder) {
  return open(folder, __O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
}

#else

static inline int sys_punch_hole(int file, int64_t offset, int64_t length) {
  struct fpunchhole hole = {.fp_offset = offset, .fp_length = length};
  return fcntl(file, F_PUNCHHOLE, &hole);
}

#endif

#endif
