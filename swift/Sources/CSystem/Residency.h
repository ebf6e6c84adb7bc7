/* How much of a process, and of a range of its addresses, is in RAM. */
#ifndef METALHEAP_RESIDENCY_H
#define METALHEAP_RESIDENCY_H

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* The bytes of the range that are in RAM, mapped here or not, or -1. */
static inline int64_t sys_bytes_in_core(uintptr_t start, size_t length) {
  unsigned char flags[4096];
  const size_t page = (size_t)getpagesize(), most = sizeof flags * page;
  int64_t pages = 0;
  for (size_t done = 0; done < length; done += most) {
    const size_t part = length - done < most ? length - done : most;
    if (mincore((void*)(start + done), part, (void*)flags) != 0) return -1;
    for (size_t i = 0; i < part / page; ++i) pages += flags[i] & 1;
  }
  return pages * (int64_t)page;
}

#ifdef __linux__

#include <sys/ioctl.h>

/* Adds the bytes of the range that count in the process's resident size. It asks PAGEMAP_SCAN,
 * which came with Linux 6.7, and so is spelt out for older headers. */
static inline int sys_add_mapped_bytes(int pagemap, uintptr_t start, size_t length,
                                       int64_t* anonymous, int64_t* files) {
  enum { is_file = 1 << 2, is_present = 1 << 3, is_zero_page = 1 << 5, capacity = 256 };
  struct {
    uint64_t start, end, kinds;
  } runs[capacity];
  struct scan {
    uint64_t size, flags, start, end, reached, runs, capacity, most_pages;
    uint64_t inverted, required, any_of, reported;
  } scan = {.size = sizeof scan,
            .start = start,
            .end = start + length,
            .runs = (uintptr_t)runs,
            .capacity = capacity,
            .inverted = is_zero_page,
            .required = is_present | is_zero_page,
            .reported = is_file};
  for (;; scan.start = runs[capacity - 1].end) {
    const int count = ioctl(pagemap, _IOWR('f', 16, struct scan), &scan);
    for (int i = 0; i < count; ++i) {
      *(runs[i].kinds ? files : anonymous) += (int64_t)(runs[i].end - runs[i].start);
    }
    if (count < capacity) return count < 0 ? -1 : 0;
  }
}

#else

#include <mach/mach.h>

static inline int sys_resident_bytes(int64_t* anonymous, int64_t* files) {
  task_vm_info_data_t task;
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  if (task_info(mach_task_self(), TASK_VM_INFO, (task_info_t)&task, &count) != KERN_SUCCESS) {
    return -1;
  }
  *anonymous = (int64_t)task.internal;
  *files = (int64_t)task.external;
  return 0;
}

#endif

#endif
