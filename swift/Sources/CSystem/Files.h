/* The calls on the files that the library keeps open, and on their file systems. */
#ifndef METALHEAP_FILES_H
#define METALHEAP_FILES_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#else
#include <sys/mount.h>
#endif

static inline int sys_open_for_reading(const char* path) {
  return open(path, O_RDONLY | O_CLOEXEC);
}

/* The copy has the first free number from `lowest` on. */
static inline int sys_duplicate(int file, int lowest) {
  return fcntl(file, F_DUPFD_CLOEXEC, lowest);
}

/* Whether it is open, and would stay so in a program that this one starts. */
static inline bool sys_is_inheritable(int file) { return fcntl(file, F_GETFD) == 0; }

static inline int sys_identify(int file, uint64_t* device, uint64_t* inode) {
  struct stat status;
  if (fstat(file, &status) != 0) return -1;
  *device = (uint64_t)status.st_dev;
  *inode = (uint64_t)status.st_ino;
  return 0;
}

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

static inline int sys_file_system(int file, uint32_t* magic) {
  struct statfs disk;
  if (fstatfs(file, &disk) != 0) return -1;
  *magic = (uint32_t)disk.f_type;
  return 0;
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

static inline int sys_open_for_writing(const char* path) { return open(path, O_RDWR | O_CLOEXEC); }

static inline int sys_open_in_ram(void) {
  const long close_on_exec = 1;
  return (int)syscall(SYS_memfd_create, "metalheap", close_on_exec);
}

/* Sets FS_NOCOW_FL on an empty file, so that a page is rewritten in the blocks that it has. */
static inline int sys_write_in_place(int file) {
  const int no_copy_on_write = 0x00800000;
  int flags = 0;
  if (ioctl(file, _IOR('f', 1, long), &flags) != 0) return -1;
  flags |= no_copy_on_write;
  return ioctl(file, _IOW('f', 2, long), &flags);
}

/* The lock lasts until every descriptor and mapping that came from this opening has gone. */
static inline int sys_lock_as_reader(int file) { return flock(file, LOCK_SH | LOCK_NB); }

static inline bool sys_has_readers(int file) {
  if (flock(file, LOCK_EX | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  flock(file, LOCK_UN);
  return false;
}

/* Dates the file's last change to 1970, so that any later one shows, however coarse the clock. */
static inline int sys_clear_change_time(int file) {
  const struct timespec times[2] = {{0, UTIME_OMIT}, {0, 0}};
  return futimens(file, times);
}

/* Gives the calling thread an empty table of descriptors, apart from the process's. Linux 5.9. */
static inline bool sys_take_own_descriptors(void) {
  const long close_range = 436, unshare = 2;
  return syscall(close_range, 0L, (long)UINT32_MAX, unshare) == 0;
}

#else

static inline int sys_punch_hole(int file, int64_t offset, int64_t length) {
  struct fpunchhole hole = {.fp_offset = offset, .fp_length = length};
  return fcntl(file, F_PUNCHHOLE, &hole);
}

#endif

#endif
