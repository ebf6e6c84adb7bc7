/* The threads of this process. */
#ifndef METALHEAP_THREADS_H
#define METALHEAP_THREADS_H

#ifdef __linux__

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns how many ids it wrote. Unlike opendir, it allocates nothing. */
static inline int sys_list_threads(int32_t* ids, int capacity) {
  struct entry {
    uint64_t inode, offset;
    unsigned short size;
    char type, name[];
  };
  uint64_t entries[512];
  const int tasks = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
  if (tasks < 0) return 0;
  int count = 0;
  for (long size; (size = syscall(SYS_getdents64, (long)tasks, entries, sizeof entries)) > 0;) {
    for (long at = 0; at < size && count < capacity;) {
      const struct entry* entry = (const struct entry*)((const char*)entries + at);
      if ((ids[count] = atoi(entry->name)) != 0) ++count;
      at += entry->size;
    }
  }
  close(tasks);
  return count;
}

#endif

#endif
