/* Changing what lies behind live memory. Each of these holds the other threads while it works, so
 * that no write is lost. Writers.h says why that cannot be done from Swift. */
#ifndef METALHEAP_REMAPPING_H
#define METALHEAP_REMAPPING_H

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "Writers.h"

/* Whole pages, and their place in a file. */
typedef struct sys_piece {
  uintptr_t start;
  size_t length;
  int file;
  int64_t offset;
} sys_piece;

typedef struct sys_region {
  sys_piece piece;
  /* For addresses that the program could unmap: the inode that must still be there. Otherwise 0. */
  uint64_t inode;
  /* A second mapping of the file that the region comes from, or 0. */
  uintptr_t alias;
  /* That file, if it must not have changed since sys_clear_change_time. Otherwise -1. */
  int unchanged_file;
  /* Set here: whether the region was found, and in the end whether it was dealt with. */
  bool is_done;
} sys_region;

/* Files of /proc/self, open, or -1. */
typedef struct sys_process_files {
  int tasks, maps, pagemap;
} sys_process_files;

enum {
  SYS_LEAVE_GUARDED, /* The regions stay as they are, but read-only until sys_thaw. */
  SYS_MAP_PRIVATE,   /* They show the copy, and writes are kept aside until sys_thaw. */
  SYS_MAP_SHARED,    /* The copy takes their place for good. */
};

#ifdef __linux__
#define SYS_DIRECT(name, ...) syscall(SYS_##name, __VA_ARGS__)
#define SYS_pread SYS_pread64
#define SYS_pwrite SYS_pwrite64
#else
#define SYS_DIRECT(name, ...) (long)name(__VA_ARGS__)
#endif

SYS_BARE bool sys_protect_piece(const sys_piece* piece, long access) {
  return SYS_DIRECT(mprotect, (void*)piece->start, piece->length, access) == 0;
}

SYS_BARE bool sys_map_piece(const sys_piece* piece, bool is_shared) {
  const long flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE);
  return SYS_DIRECT(mmap, (void*)piece->start, piece->length, (long)(PROT_READ | PROT_WRITE), flags,
                    (long)piece->file, piece->offset) != -1;
}

SYS_BARE bool sys_write_piece(const sys_piece* piece) {
  const size_t most = 1 << 30; /* One call cannot take 2 GiB. */
  for (size_t done = 0; done < piece->length;) {
    const size_t part = piece->length - done < most ? piece->length - done : most;
    const long count = SYS_DIRECT(pwrite, (long)piece->file, (void*)(piece->start + done), part,
                                  piece->offset + (int64_t)done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += (size_t)count;
  }
  return true;
}

#ifdef __linux__

SYS_BARE bool sys_is_unchanged(int file) {
  struct stat status;
  return syscall(SYS_fstat, (long)file, &status) == 0 && status.st_mtime == 0;
}

/* Sets each region's is_done to whether it is still mapped. They are in the order of addresses. */
SYS_BARE void sys_find_regions(int maps, sys_region* regions, size_t count) {
  for (size_t i = 0; i < count; ++i) regions[i].is_done = regions[i].inode == 0;
  /* A line begins "start-end access offset device inode". */
  enum { start, end, inode = 5, rest };
  uint64_t fields[rest] = {0};
  char text[4096];
  size_t next = 0;
  int field = start;
  for (long at = 0, size; (size = syscall(SYS_pread, (long)maps, text, sizeof text, at)) > 0;
       at += size) {
    for (const char* letter = text; letter < text + size; ++letter) {
      if (*letter == '\n') {
        for (; next < count && regions[next].piece.start < fields[end]; ++next) {
          const sys_piece* piece = &regions[next].piece;
          regions[next].is_done |= regions[next].inode == fields[inode] &&
                                   fields[start] <= piece->start &&
                                   piece->start + piece->length <= fields[end];
        }
        fields[start] = fields[end] = fields[inode] = 0;
        field = start;
      } else if (field < rest && *letter == (field == start ? '-' : ' ')) {
        ++field;
      } else if (field < rest) {
        fields[field] *= field == inode ? 10 : 16;
        fields[field] += *letter >= 'a' ? *letter - 'a' + 10 : *letter - '0';
      }
    }
  }
}

/* Bits of an entry of /proc/self/pagemap. */
#define SYS_PAGE_IS_EXCLUSIVE (1ull << 56)
#define SYS_PAGE_IS_A_FILES (1ull << 61)
#define SYS_PAGE_IS_MAPPED (3ull << 62) /* In RAM or in swap. */

/* The bytes of anonymous pages in the range, which in a mapping of a file are the written ones, or
 * -1. With `shared_only`, just those that another process has too. */
static inline int64_t sys_anonymous_bytes(int pagemap, uintptr_t start, size_t length,
                                          bool shared_only) {
  const uint64_t unwanted = SYS_PAGE_IS_A_FILES | (shared_only ? SYS_PAGE_IS_EXCLUSIVE : 0);
  const size_t page = (size_t)getpagesize(), last = (start + length) / page;
  uint64_t entries[512];
  int64_t bytes = 0;
  for (size_t first = start / page; first < last; first += 512) {
    const size_t count = last - first < 512 ? last - first : 512;
    if (pread(pagemap, entries, count * 8, (off_t)first * 8) != (ssize_t)count * 8) return -1;
    for (size_t i = 0; i < count; ++i) {
      if ((entries[i] & SYS_PAGE_IS_MAPPED) && !(entries[i] & unwanted)) bytes += (int64_t)page;
    }
  }
  return bytes;
}

/* Copies the pages that were written since SYS_MAP_PRIVATE into the file, and maps that again. */
SYS_BARE bool sys_return_to_alias(int pagemap, const sys_region* region, size_t page) {
  const uintptr_t start = region->piece.start;
  const size_t length = region->piece.length;
  uint64_t entries[512];
  sys_protect_piece(&region->piece, PROT_READ);
  for (size_t done = 0; done < length;) {
    const size_t count = (length - done) / page < 512 ? (length - done) / page : 512;
    const bool is_known = syscall(SYS_pread, (long)pagemap, entries, count * 8,
                                  (start + done) / page * 8) == (long)count * 8;
    for (size_t i = 0; i < count; ++i, done += page) {
      if (is_known && (!(entries[i] & SYS_PAGE_IS_MAPPED) || entries[i] & SYS_PAGE_IS_A_FILES)) {
        continue;
      }
      /* Volatile, or the compiler would make this a call. */
      volatile uint64_t* const target = (uint64_t*)(region->alias + done);
      const uint64_t* const source = (const uint64_t*)(start + done);
      for (size_t word = 0; word < page / 8; ++word) target[word] = source[word];
    }
  }
  const long may_move = 1, fixed = 2;
  if (syscall(SYS_mremap, region->alias, length, length, may_move | fixed, start) != -1)
    return true;
  sys_protect_piece(&region->piece, PROT_READ | PROT_WRITE);
  return false;
}

/* A second mapping of the same part of a shared file, or 0. It needs no descriptor. */
static inline uintptr_t sys_make_alias(uintptr_t start, size_t length) {
  const long may_move = 1, alias = syscall(SYS_mremap, start, 0L, length, may_move);
  return alias == -1 ? 0 : (uintptr_t)alias;
}

SYS_BARE bool sys_equals_its_file(const sys_piece* piece) {
  uint64_t words[8192];
  for (size_t done = 0; done < piece->length; done += sizeof words) {
    if (syscall(SYS_pread, (long)piece->file, words, sizeof words, piece->offset + done) !=
        sizeof words) {
      return false;
    }
    const uint64_t* const own = (const uint64_t*)(piece->start + done);
    uint64_t difference = 0;
    for (size_t i = 0; i < sizeof words / 8; ++i) difference |= own[i] ^ words[i];
    if (difference != 0) return false;
  }
  return true;
}

/* Maps its file privately over each piece that has the same bytes. Their lengths are multiples of
 * 64 KiB. */
SYS_BARE void sys_map_equal_pieces(int tasks, const sys_piece* pieces, size_t count) {
  sigset_t mask;
  sys_hold_writers(tasks, &mask);
  for (const sys_piece* piece = pieces; piece < pieces + count; ++piece) {
    if (!sys_protect_piece(piece, PROT_READ)) continue;
    if (sys_equals_its_file(piece) && sys_map_piece(piece, false)) continue;
    sys_protect_piece(piece, PROT_READ | PROT_WRITE);
  }
  sys_release_writers(&mask, 0);
}

/* Holds the other threads for `least` milliseconds, and then while `busy` is above 0. False if it
 * gave up, because `progress` stood still for `patience` of them. */
SYS_BARE bool sys_hold_while_busy(int tasks, const intptr_t* busy, const uintptr_t* progress,
                                  long least, long patience) {
  sigset_t mask;
  sys_hold_writers(tasks, &mask);
  uintptr_t seen = 0;
  long still = 0;
  for (long waited = 0;
       still < patience && (waited < least || __atomic_load_n(busy, __ATOMIC_ACQUIRE) > 0);
       ++waited) {
    sys_sleep_microseconds(1000);
    const uintptr_t now = __atomic_load_n(progress, __ATOMIC_ACQUIRE);
    still = now == seen ? still + 1 : 0;
    seen = now;
  }
  sys_release_writers(&mask, 0);
  return still < patience;
}

#else

/* Only Linux adopts the program's mappings, has aliases, or shares a snapshot. */
SYS_BARE bool sys_is_unchanged(int file) { return false; }

SYS_BARE void sys_find_regions(int maps, sys_region* regions, size_t count) {
  for (size_t i = 0; i < count; ++i) regions[i].is_done = true;
}

SYS_BARE bool sys_return_to_alias(int pagemap, const sys_region* region, size_t page) {
  return false;
}

#endif

/* Writes `pieces` to their files, all as of one moment, and then treats the regions as `how` says.
 * Returns 0 or an errno. EAGAIN means that a region or a file has changed. After an error, only the
 * regions that are done have been touched. */
SYS_BARE int sys_freeze(sys_process_files process, sys_region* regions, size_t count,
                        const sys_piece* pieces, size_t piece_count, int how) {
  sigset_t mask;
  sys_hold_writers(process.tasks, &mask);
  sys_find_regions(process.maps, regions, count);
  int error = 0;
  for (size_t i = 0; i < count; ++i) {
    if (!regions[i].is_done) error = EAGAIN;
    regions[i].is_done = false;
  }
  size_t closed = 0;
  for (; closed < count && !error; ++closed) {
    if (!sys_protect_piece(&regions[closed].piece, PROT_READ)) error = errno;
  }
  for (size_t i = 0; i < count && !error; ++i) {
    const int file = regions[i].unchanged_file;
    if (file >= 0 && !sys_is_unchanged(file)) error = EAGAIN;
  }
  for (size_t i = 0; i < piece_count && !error; ++i) {
    if (!sys_write_piece(&pieces[i])) error = errno;
  }
  for (size_t i = 0; i < closed; ++i) {
    const sys_piece* piece = &regions[i].piece;
    if (!error && how != SYS_LEAVE_GUARDED && !sys_map_piece(piece, how == SYS_MAP_SHARED)) {
      error = errno;
    }
    regions[i].is_done = !error;
    if (error) sys_protect_piece(piece, PROT_READ | PROT_WRITE);
  }
  sys_release_writers(&mask, how == SYS_LEAVE_GUARDED && !error);
  return error;
}

/* Undoes sys_freeze, and keeps what has been written since. It passes over a region that has gone.
 */
SYS_BARE void sys_thaw(sys_process_files process, sys_region* regions, size_t count, int how) {
  const size_t page = (size_t)getpagesize();
  sigset_t mask;
  sys_hold_writers(process.tasks, &mask);
  sys_find_regions(process.maps, regions, count);
  for (sys_region* region = regions; region < regions + count; ++region) {
    if (!region->is_done) continue;
    region->is_done = how == SYS_LEAVE_GUARDED
                          ? sys_protect_piece(&region->piece, PROT_READ | PROT_WRITE)
                          : sys_return_to_alias(process.pagemap, region, page);
  }
  sys_release_writers(&mask, how == SYS_LEAVE_GUARDED ? -1 : 0);
}

/* In a child that was forked under SYS_LEAVE_GUARDED: gives it the copies. Returns 0 or an errno.
 */
static inline int sys_thaw_in_child(int maps, sys_region* regions, size_t count) {
  sys_end_guard();
  sys_find_regions(maps, regions, count);
  for (size_t i = 0; i < count; ++i) {
    if (regions[i].is_done && !sys_map_piece(&regions[i].piece, true)) return errno;
  }
  return 0;
}

#endif
