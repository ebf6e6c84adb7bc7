/* Threads allocate, free each other's blocks, purge, change the limit and the policy, fork, and
 * verify every block's contents. Usage: stress OPERATIONS SEED SPILL_DIR */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "metalheap.h"

enum { THREADS = 4, SLOTS = 2048, MIB = 1 << 20, MARKS = 8 };

static mh_allocator* heap;
static const char* spill_dir;
static long operations_each;
static _Atomic(uint64_t*) slots[SLOTS];
static atomic_long forks, mps_spells;

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s (%s)\n", what, mh_last_error());
  _exit(1);
}

static uint64_t next(uint64_t* state) {
  *state ^= *state << 13;
  *state ^= *state >> 7;
  return *state ^= *state << 17;
}

/* A block starts with its length in words and a tag, which is repeated up to its last word. */
static size_t mark_at(uint64_t words, int mark) { return 1 + (words - 2) * mark / MARKS; }

static uint64_t* make_block(uint64_t* random) {
  const uint64_t dice = next(random) % 1000;
  const size_t largest = dice < 900 ? 2048 : dice < 990 ? 128 << 10 : dice < 998 ? MIB : 8 * MIB;
  const uint64_t words = 2 + next(random) % (largest / 8), tag = next(random);
  void* address;
  int32_t is_resized = 0;
  if (dice >= 990 && dice % 2) {
    const size_t first = 1 + next(random) % largest;
    expect(mh_allocate(heap, first, 0, 0, &address) == MH_OK, "allocate to resize");
    expect(mh_resize(heap, address, words * 8, &is_resized) == MH_OK, "resize");
    if (!is_resized) expect(mh_free(heap, address) == MH_OK, "free instead");
  }
  if (!is_resized) expect(mh_allocate(heap, words * 8, 0, 0, &address) == MH_OK, "allocate");
  uint64_t* block = address;
  block[0] = words;
  for (int mark = 0; mark <= MARKS; mark++) block[mark_at(words, mark)] = tag;
  return block;
}

static void verify(uint64_t* block) {
  mh_block info = {.struct_size = sizeof info};
  if (block[1] % 64 == 0) {
    expect(mh_get_block(heap, block, &info) == MH_OK && info.requested == block[0] * 8, "length");
  }
  for (int mark = 0; mark <= MARKS; mark++) {
    expect(block[1] != 0 && block[mark_at(block[0], mark)] == block[1], "contents");
  }
}

static void end_block(uint64_t* block) {
  if (!block) return;
  verify(block);
  if (block[1] % 16 == 1) {
    expect(mh_free_later(heap, block) == MH_OK && mh_complete(heap, block) == MH_OK, "free later");
  } else {
    expect(mh_free(heap, block) == MH_OK, "free");
  }
}

static void configure(uint64_t limit, uint64_t* random) {
  const int is_mps = next(random) % 3 == 0;
  const mh_settings settings = {.struct_size = sizeof settings,
                                .policy = is_mps ? MH_POLICY_MPS : MH_POLICY_ADAPTIVE,
                                .memory_limit = limit,
                                .spill_dir = spill_dir};
  expect(mh_change_settings(heap, &settings, MH_SETTING_ALL) == MH_OK, "configure");
  mps_spells += is_mps;
}

/* The parent's other threads go on freeing the blocks that the child checks. */
static void fork_and_check(uint64_t* random) {
  const pid_t child = fork();
  expect(child >= 0, "fork");
  if (child == 0) {
    alarm(100); /* A child that hangs must not outlive the test. */
    for (int slot = 0; slot < SLOTS; slot++) {
      end_block(atomic_exchange(&slots[slot], slot % 16 ? NULL : make_block(random)));
    }
    expect(mh_validate(heap) == MH_OK, "validate in the child");
    _exit(0);
  }
  int status;
  expect(waitpid(child, &status, 0) == child && status == 0, "the child's checks");
  forks++;
}

static void* work(void* seed) {
  uint64_t random = (uintptr_t)seed * 0x9E3779B97F4A7C15u + 1;
  /* Each round is two operations: one allocation and one free. */
  for (long round = 0; round < operations_each / 2; round++) {
    uint64_t* block = make_block(&random);
    /* Spells in which a thread keeps to itself let its lock become biased. */
    const int is_shared = round / 4096 % 2 == 0;
    end_block(is_shared ? atomic_exchange(&slots[next(&random) % SLOTS], block) : block);
    const uint64_t dice = next(&random) % 40000;
    if (dice < 3) expect(mh_empty_cache(heap) == MH_OK, "purge");
    if (dice == 3) configure(8 * MIB, &random);
    if (dice >= 4 && dice < 10) configure((32 + next(&random) % 128) * MIB, &random);
    if (dice == 10) expect(mh_validate(heap) == MH_OK, "validate");
    if (dice == 11) fork_and_check(&random);
  }
  return NULL;
}

int main(int count, char** arguments) {
  expect(count == 4, "usage: stress OPERATIONS SEED SPILL_DIR");
  operations_each = atol(arguments[1]) / THREADS;
  spill_dir = arguments[3];
  const mh_settings settings = {
      .struct_size = sizeof settings, .memory_limit = 8 * MIB, .spill_dir = spill_dir};
  expect(mh_create(NULL, &settings, &heap) == MH_OK, "create");

  pthread_t threads[THREADS];
  for (long index = 0; index < THREADS; index++) {
    void* seed = (void*)(atol(arguments[2]) * THREADS + index);
    expect(pthread_create(&threads[index], NULL, work, seed) == 0, "start a thread");
  }
  for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
  for (int slot = 0; slot < SLOTS; slot++) end_block(slots[slot]);

  mh_stats stats = {.struct_size = sizeof stats};
  expect(mh_empty_cache(heap) == MH_OK && mh_validate(heap) == MH_OK, "validate at the end");
  expect(mh_get_stats(heap, &stats) == MH_OK && stats.held == 0 && stats.live == 0, "no leak");
  expect(stats.peak_spilled > 0 && forks > 0 && mps_spells > 0,
         "a run long enough to page, to fork and to change the policy");
  printf("%llu operations, %ld forks, %llu purges\n",
         (unsigned long long)(stats.allocations + stats.frees), (long)forks,
         (unsigned long long)stats.purges);
  mh_destroy(heap);
  return 0;
}
