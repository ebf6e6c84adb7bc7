/* Keeping the process's other threads from writing, while pages are copied or mapped anew.
 *
 * There are two means. A pause stops each thread between two of its instructions or system calls.
 * A guard makes a thread that writes to a read-only page wait there. It catches whatever thread a
 * pause could not reach, and unlike a pause it can last across a fork.
 *
 * A paused thread may hold any lock, malloc's or a sanitizer's too. So whatever runs during a pause
 * is in C, is not instrumented, and calls nothing but the kernel. */
#ifndef METALHEAP_WRITERS_H
#define METALHEAP_WRITERS_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#define SYS_BARE __attribute__((disable_sanitizer_instrumentation)) static inline

#ifdef __linux__
#include <sys/syscall.h>
#define SYS_WRITE_FAULT SIGSEGV
#else
#include <mach/mach.h>
#define SYS_WRITE_FAULT SIGBUS
#endif

/* Any threads past this many are left to the guard. */
enum { SYS_MOST_THREADS = 16384 };

/* The kernel's struct, which is not libc's. */
struct sys_kernel_action {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long rest[3];
};

struct sys_writers {
  /* One thread at a time holds the others. */
  bool is_taken;
  uint32_t guards;
  pthread_t guarding_thread;
  struct sigaction before_guard;
#ifdef __linux__
  /* Odd during a pause. */
  uint32_t round;
  struct sys_kernel_action libc_action, own_action;
  uint32_t count;
  /* A thread's id in the high half, and the round in which it stopped in the low. */
  uint64_t threads[SYS_MOST_THREADS];
#else
  thread_act_array_t threads;
  mach_msg_type_number_t count;
#endif
};

/* Weak, so that every file that imports this header has the same one. */
__attribute__((weak, visibility("hidden"))) struct sys_writers sys_writers_state = {0};

SYS_BARE void sys_sleep_microseconds(long microseconds) {
  const struct timespec time = {0, microseconds * 1000};
#ifdef __linux__
  syscall(SYS_nanosleep, &time, NULL);
#else
  nanosleep(&time, NULL);
#endif
}

/* ---- The guard ---- */

/* The instruction then runs again. If the fault was the program's own, its handler is back by then.
 */
SYS_BARE void sys_on_write_fault(int number) {
  struct sys_writers* const all = &sys_writers_state;
  const int error = errno;
  if (pthread_equal(pthread_self(), all->guarding_thread)) {
    sigaction(number, &all->before_guard, NULL);
  } else {
    while (__atomic_load_n(&all->guards, __ATOMIC_ACQUIRE) > 0) sys_sleep_microseconds(100);
  }
  errno = error;
}

SYS_BARE void sys_begin_guard(void) {
  struct sys_writers* const all = &sys_writers_state;
  if (__atomic_fetch_add(&all->guards, 1, __ATOMIC_SEQ_CST) > 0) return;
  all->guarding_thread = pthread_self();
  struct sigaction action = {0};
  action.sa_handler = sys_on_write_fault;
  sigaction(SYS_WRITE_FAULT, &action, &all->before_guard);
}

SYS_BARE void sys_end_guard(void) {
  struct sys_writers* const all = &sys_writers_state;
  if (all->guards == 1) sigaction(SYS_WRITE_FAULT, &all->before_guard, NULL);
  __atomic_fetch_sub(&all->guards, 1, __ATOMIC_SEQ_CST);
}

/* ---- The pause ---- */

#ifdef __linux__

enum {
  /* libc sends every thread this signal for setuid, and so lets no program block or handle it. */
  SYS_PAUSE_SIGNAL = 33,
  /* libc itself blocks it for a moment as a thread starts or ends, and the kernel's own workers do
   * for good. Such a thread is waited for this many times 50 microseconds. */
  SYS_BLOCKED_PATIENCE = 400,
};

SYS_BARE void sys_on_pause(int number, siginfo_t* info, void* context) {
  struct sys_writers* const all = &sys_writers_state;
  if (info->si_code != SI_QUEUE) return all->libc_action.handler(number, info, context);
  /* A fault that is blocked kills the process, where the guard would only make it wait. */
  *(uint64_t*)&((ucontext_t*)context)->uc_sigmask &= ~(1ull << (SYS_WRITE_FAULT - 1));
  const int error = errno;
  const uint64_t id = (uint64_t)syscall(SYS_gettid);
  const uint32_t round = __atomic_load_n(&all->round, __ATOMIC_ACQUIRE);
  for (uint32_t i = 0; i < __atomic_load_n(&all->count, __ATOMIC_ACQUIRE); ++i) {
    uint64_t slot = __atomic_load_n(&all->threads[i], __ATOMIC_ACQUIRE);
    if (slot >> 32 != id) continue;
    __atomic_compare_exchange_n(&all->threads[i], &slot, id << 32 | round, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
  }
  const long wait_private = 128;
  while (round % 2 == 1 && __atomic_load_n(&all->round, __ATOMIC_ACQUIRE) == round) {
    syscall(SYS_futex, &all->round, wait_private, (long)round, NULL);
  }
  errno = error;
}

/* It stays, and passes libc's own signals on. False where libc has no handler to stand behind. */
SYS_BARE bool sys_handle_pause_signal(void) {
  struct sys_writers* const all = &sys_writers_state;
  struct sys_kernel_action now;
  const long number = SYS_PAUSE_SIGNAL, mask_size = 8;
  if (syscall(SYS_rt_sigaction, number, NULL, &now, mask_size) != 0) return false;
  if ((uintptr_t)now.handler <= (uintptr_t)SIG_IGN) return false;
  if (now.handler == all->own_action.handler) return true;
  all->libc_action = all->own_action = now;
  all->own_action.handler = sys_on_pause;
  return syscall(SYS_rt_sigaction, number, &all->own_action, NULL, mask_size) == 0;
}

/* Whether the thread has ended, or blocks the signal. The answer is in its status in /proc. */
SYS_BARE bool sys_is_deaf(int tasks, uint32_t id, bool* has_ended) {
  char path[] = "0000000000/status", text[4096];
  int first = 10;
  for (; id > 0; id /= 10) path[--first] = (char)('0' + id % 10);
  const long file = syscall(SYS_openat, (long)tasks, path + first, (long)(O_RDONLY | O_CLOEXEC));
  *has_ended = file < 0 && (errno == ENOENT || errno == ESRCH);
  if (file < 0) return true;
  const long size = syscall(SYS_read, file, text, sizeof text);
  syscall(SYS_close, file);
  for (const char* at = text; at + 32 < text + size; ++at) {
    if (at[0] != '\n' || at[1] != 'S') continue;
    if (at[2] == 't' && at[3] == 'a' && (at[8] == 'Z' || at[8] == 'X')) return *has_ended = true;
    /* "SigBlk:", a tab and 16 hex digits, of which the eighth has signal 33 as its lowest bit. */
    if (at[2] == 'i' && at[4] == 'B') return (at[16] >= 'a' ? at[16] - 'a' : at[16] - '0') % 2 == 1;
  }
  return true;
}

SYS_BARE void sys_signal_once(uint32_t id) {
  struct sys_writers* const all = &sys_writers_state;
  for (uint32_t i = 0; i < all->count; ++i) {
    if (__atomic_load_n(&all->threads[i], __ATOMIC_ACQUIRE) >> 32 == id) return;
  }
  if (all->count == SYS_MOST_THREADS) return;
  const uint32_t index = all->count;
  __atomic_store_n(&all->threads[index], (uint64_t)id << 32, __ATOMIC_RELEASE);
  __atomic_store_n(&all->count, index + 1, __ATOMIC_RELEASE);
  static const siginfo_t info = {.si_signo = SYS_PAUSE_SIGNAL, .si_code = SI_QUEUE};
  if (syscall(SYS_rt_tgsigqueueinfo, syscall(SYS_getpid), (long)id, (long)SYS_PAUSE_SIGNAL,
              &info) != 0) {
    __atomic_store_n(&all->threads[index], (uint64_t)id << 32 | all->round, __ATOMIC_RELEASE);
  }
}

SYS_BARE void sys_signal_new_threads(int tasks) {
  struct entry {
    uint64_t inode, next;
    uint16_t size;
    uint8_t type;
    char name[];
  };
  uint64_t entries[256];
  const long self = syscall(SYS_gettid);
  syscall(SYS_lseek, (long)tasks, 0L, (long)SEEK_SET);
  for (long size; (size = syscall(SYS_getdents64, (long)tasks, entries, sizeof entries)) > 0;) {
    for (long at = 0; at < size;) {
      const struct entry* entry = (const struct entry*)((const char*)entries + at);
      uint32_t id = 0;
      for (const char* digit = entry->name; *digit >= '0'; ++digit) id = id * 10 + *digit - '0';
      if (id != 0 && id != self) sys_signal_once(id);
      at += entry->size;
    }
  }
}

/* `tasks` is /proc/self/task, open. A thread may start another before it stops, so this goes on
 * until it finds no new one. */
SYS_BARE void sys_pause_others(int tasks) {
  struct sys_writers* const all = &sys_writers_state;
  __atomic_store_n(&all->count, 0, __ATOMIC_RELEASE);
  const uint32_t round = __atomic_add_fetch(&all->round, 1, __ATOMIC_SEQ_CST);
  if (tasks < 0 || !sys_handle_pause_signal()) return;
  long waits = 0;
  for (uint32_t next = 0; sys_signal_new_threads(tasks), next < all->count;) {
    for (; next < all->count; ++next) {
      for (uint64_t slot;
           (uint32_t)(slot = __atomic_load_n(&all->threads[next], __ATOMIC_ACQUIRE)) != round;) {
        bool has_ended = false;
        if (++waits % 8 == 0 && sys_is_deaf(tasks, slot >> 32, &has_ended) &&
            (has_ended || waits > SYS_BLOCKED_PATIENCE)) {
          break;
        }
        sys_sleep_microseconds(50);
      }
    }
  }
}

SYS_BARE void sys_resume_others(void) {
  const long wake_private = 129;
  __atomic_add_fetch(&sys_writers_state.round, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &sys_writers_state.round, wake_private, (long)INT32_MAX);
}

#else

SYS_BARE void sys_pause_others(int tasks) {
  (void)tasks;
  struct sys_writers* const all = &sys_writers_state;
  const thread_act_t self = pthread_mach_thread_np(pthread_self());
  if (task_threads(mach_task_self(), &all->threads, &all->count) != KERN_SUCCESS) all->count = 0;
  for (mach_msg_type_number_t i = 0; i < all->count; ++i) {
    if (all->threads[i] != self) thread_suspend(all->threads[i]);
  }
}

SYS_BARE void sys_resume_others(void) {
  struct sys_writers* const all = &sys_writers_state;
  const thread_act_t self = pthread_mach_thread_np(pthread_self());
  if (all->count == 0) return;
  for (mach_msg_type_number_t i = 0; i < all->count; ++i) {
    if (all->threads[i] != self) thread_resume(all->threads[i]);
    mach_port_deallocate(mach_task_self(), all->threads[i]);
  }
  vm_deallocate(mach_task_self(), (vm_address_t)all->threads, all->count * sizeof(thread_act_t));
}

#endif

/* ---- Both ---- */

/* The caller's own signals wait too, as their handlers could take a lock or write. */
SYS_BARE void sys_hold_writers(int tasks, sigset_t* usual_mask) {
  sigset_t every_signal;
  sigfillset(&every_signal);
  pthread_sigmask(SIG_SETMASK, &every_signal, usual_mask);
  while (__atomic_test_and_set(&sys_writers_state.is_taken, __ATOMIC_ACQUIRE)) {
    sys_sleep_microseconds(100);
  }
  sys_begin_guard();
  sys_pause_others(tasks);
}

/* `guards` is 1 to leave a guard standing, and -1 to end one that was left. */
SYS_BARE void sys_release_writers(const sigset_t* usual_mask, int guards) {
  sys_resume_others();
  for (int count = 1 - guards; count > 0; --count) sys_end_guard();
  __atomic_clear(&sys_writers_state.is_taken, __ATOMIC_RELEASE);
  pthread_sigmask(SIG_SETMASK, usual_mask, NULL);
}

#endif
