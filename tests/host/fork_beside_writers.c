/* Threads count in resident and in spilled memory while the main one forks. Each child must find
 * the two counts in step, and the parent must lose no write.
 * Usage: fork_beside_writers SPILL_DIR plain|closed|capped */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "metalheap.h"

enum { WRITERS = 2, FORKS = 25, PAGES = 1024, WORDS_PER_PAGE = 512, MIB = 1 << 20 };

static struct writer {
  volatile uint64_t begun;
  volatile uint64_t* spilled;
} writers[WRITERS];
static atomic_int is_over;

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s (%s)\n", what, mh_last_error());
  _exit(1);
}

static void* count(void* argument) {
  struct writer* self = argument;
  /* As many a library's threads do. */
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  while (!is_over) {
    const uint64_t step = self->begun++;
    self->spilled[step % PAGES * WORDS_PER_PAGE]++;
  }
  return NULL;
}

/* The kernel writes too, and must not find a page read-only. */
static void* read_into(void* spilled) {
  const int zeros = open("/dev/zero", O_RDONLY);
  while (!is_over) expect(read(zeros, spilled, 4096) == 4096, "a read into a spilled block");
  return NULL;
}

/* 0, or 1 if the writer is between its two counts. */
static uint64_t lag(const struct writer* writer) {
  uint64_t sum = 0;
  for (int page = 0; page < PAGES; page++) sum += writer->spilled[page * WORDS_PER_PAGE];
  return writer->begun - sum;
}

static void* spilled_block(mh_allocator* heap, size_t size) {
  void* address;
  mh_block block = {.struct_size = sizeof block};
  expect(mh_allocate(heap, size, 0, 0, &address) == MH_OK, "allocate");
  expect(mh_get_block(heap, address, &block) == MH_OK && block.is_spilled, "a spilled block");
  return memset(address, 0, size);
}

/* Leaves too little room for a private mapping of the spilled blocks. */
static void cap_data(void) {
  long pages = 0;
  FILE* sizes = fopen("/proc/self/statm", "r");
  expect(fscanf(sizes, "%*d %*d %*d %*d %*d %ld", &pages) == 1, "read statm");
  fclose(sizes);
  const rlim_t cap = (rlim_t)pages * (rlim_t)sysconf(_SC_PAGESIZE) + 4 * MIB;
  expect(setrlimit(RLIMIT_DATA, &(struct rlimit){cap, cap}) == 0, "setrlimit");
}

int main(int argument_count, char** arguments) {
  expect(argument_count == 3, "usage: fork_beside_writers SPILL_DIR plain|closed|capped");
  const int is_capped = strcmp(arguments[2], "capped") == 0;
  const mh_settings settings = {
      .struct_size = sizeof settings, .memory_limit = MIB, .spill_dir = arguments[1]};
  mh_allocator* heap;
  expect(mh_create(NULL, &settings, &heap) == MH_OK, "create");
  for (int i = 0; i < WRITERS; i++) {
    writers[i].spilled = spilled_block(heap, PAGES * WORDS_PER_PAGE * 8);
  }
  void* buffer = spilled_block(heap, 4096);
  if (strcmp(arguments[2], "closed") == 0) {
    for (int file = 3; file < 1024; file++) close(file);
  }
  pthread_t threads[WRITERS + 1];
  for (int i = 0; i < WRITERS; i++) pthread_create(&threads[i], NULL, count, &writers[i]);
  for (int i = 0; i < WRITERS; i++) {
    while (writers[i].begun == 0) usleep(100);
  }
  if (is_capped) {
    cap_data();
  } else {
    pthread_create(&threads[WRITERS], NULL, read_into, buffer);
  }

  for (int round = 0; round < FORKS; round++) {
    const pid_t child = fork();
    if (child == 0) {
      for (int i = 0; i < WRITERS; i++) {
        expect(lag(&writers[i]) <= 1, "a child's counts are in step");
        writers[i].spilled[0] = 0;
      }
      _exit(0);
    }
    int status;
    expect(waitpid(child, &status, 0) == child && status == 0, "the child's checks");
  }
  is_over = 1;
  for (int i = 0; i < WRITERS + !is_capped; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < WRITERS; i++) {
    expect(lag(&writers[i]) == 0, "the parent has every write");
  }
  /* libc's own use of the signal that pauses threads. */
  expect(setuid(getuid()) == 0, "setuid");
  return 0;
}
