/* The C interface as a plain C program sees it. Exits with the line of the first broken promise. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "metalheap.h"

#define EXPECT(holds)                                                           \
  do {                                                                          \
    if (!(holds)) {                                                             \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #holds, mh_last_error()); \
      exit(1);                                                                  \
    }                                                                           \
  } while (0)

enum { MIB = 1 << 20 };

static mh_allocator* heap;
static void* in_flight;

static mh_stats stats(void) {
  mh_stats result = {.struct_size = sizeof result};
  EXPECT(mh_get_stats(heap, &result) == MH_OK);
  return result;
}

static int32_t finish_work(void* calls) {
  ++*(int*)calls;
  return mh_complete(heap, in_flight) == MH_OK ? MH_FLUSH_DONE : MH_FLUSH_INTERRUPTED;
}

static void add_up(void* total, const mh_range* range) { *(uint64_t*)total += range->size; }

static void bad_arguments(void) {
  void* block = &block;
  mh_allocator* other;
  EXPECT(mh_allocate(NULL, 1, 0, 0, &block) == MH_INVALID_ARGUMENT && block == NULL);
  EXPECT(mh_allocate(heap, 1, 0, 0, NULL) == MH_INVALID_ARGUMENT);
  EXPECT(mh_allocate(heap, SIZE_MAX, 0, 0, &block) == MH_BUFFER_TOO_LARGE);
  EXPECT(strstr(mh_last_error(), "maximum buffer length"));
  EXPECT(mh_free(heap, &block) == MH_FOREIGN_ADDRESS);
  EXPECT(mh_get_stats(heap, &(mh_stats){0}) == MH_INVALID_ARGUMENT);
  EXPECT(mh_virtual_finish(heap, 0) == MH_INVALID_ARGUMENT);
  EXPECT(mh_create(&(mh_device){.struct_size = sizeof(mh_device), .kind = 99}, NULL, &other) ==
         MH_INVALID_ARGUMENT);
  EXPECT(mh_change_settings(heap, &(mh_settings){.struct_size = sizeof(mh_settings), .policy = 9},
                            MH_SETTING_ALL) == MH_INVALID_ARGUMENT);
  EXPECT(mh_change_settings(heap, NULL, MH_SETTING_ALL + 1) == MH_INVALID_ARGUMENT);
  EXPECT(mh_take_commit_request(heap, NULL) == MH_INVALID_ARGUMENT);
  EXPECT(mh_virtual_use_command_buffers(heap, 16) == MH_INVALID_ARGUMENT);
  EXPECT(mh_allocate(heap, 0, 0, 0, &block) == MH_OK && mh_free(heap, block) == MH_OK);
}

static void life_of_a_block(size_t size) {
  void* block;
  mh_block info = {.struct_size = sizeof info};
  uint64_t walked = 0;
  EXPECT(mh_allocate(heap, size, 0, 0, &block) == MH_OK && (uintptr_t)block % 64 == 0);
  memset(block, 1, size);
  EXPECT(mh_get_block(heap, block, &info) == MH_OK);
  EXPECT(info.requested == size && info.contents == block && stats().live == size);
  EXPECT(mh_walk(heap, add_up, &walked) == MH_OK && walked == stats().held);
  EXPECT(mh_free(heap, (char*)block + 8) == MH_NOT_LIVE);
  EXPECT(mh_free(heap, block) == MH_OK);
  EXPECT(mh_free(heap, block) == MH_NOT_LIVE);
}

static void resizing(void) {
  void *block, *neighbour;
  int32_t is_done;
  EXPECT(mh_empty_cache(heap) == MH_OK && mh_allocate(heap, 3 * MIB, 0, 0, &block) == MH_OK);
  memset(block, 7, 3 * MIB);
  EXPECT(mh_resize(heap, block, 9 * MIB, &is_done) == MH_OK && is_done && stats().live == 9 * MIB);
  memset((char*)block + 3 * MIB, 8, 6 * MIB);
  EXPECT(mh_resize(heap, block, 17 * MIB, &is_done) == MH_OK && !is_done); /* Past the limit. */
  EXPECT(mh_resize(heap, block, 2 * MIB, &is_done) == MH_OK && is_done);
  EXPECT(mh_allocate(heap, 2 * MIB, 0, 0, &neighbour) == MH_OK);
  EXPECT(mh_resize(heap, block, 3 * MIB, &is_done) == MH_OK && !is_done);
  EXPECT(((char*)block)[2 * MIB - 1] == 7 && stats().live == 4 * MIB && mh_validate(heap) == MH_OK);
  EXPECT(mh_free(heap, block) == MH_OK && mh_free(heap, neighbour) == MH_OK);
  EXPECT(mh_resize(heap, block, 3 * MIB, &is_done) == MH_NOT_LIVE);
}

static void flushing(void) {
  int calls = 0;
  void* block;
  EXPECT(mh_set_flush_callback(heap, finish_work, &calls) == MH_OK);
  EXPECT(mh_allocate(heap, 16 * MIB, 0, 0, &in_flight) == MH_OK);
  EXPECT(mh_free_later(heap, in_flight) == MH_OK && stats().in_flight == 16 * MIB);
  EXPECT(mh_allocate(heap, 16 * MIB, 0, 0, &block) == MH_OK && calls == 1);
  EXPECT(mh_allocate(heap, 1, 0, 0, &in_flight) == MH_OUT_OF_MEMORY);
  EXPECT(mh_free(heap, block) == MH_OK);
}

/* A program built against an earlier or a later header. */
static void other_struct_sizes(void) {
  struct {
    mh_stats known;
    uint64_t later;
  } newer = {.known.struct_size = sizeof newer, .later = 7};
  mh_stats older = {.struct_size = offsetof(mh_stats, peak_held), .peak_held = 7};
  EXPECT(mh_get_stats(heap, &newer.known) == MH_OK && newer.later == 7);
  EXPECT(mh_get_stats(heap, &older) == MH_OK && older.peak_held == 7);
  EXPECT(older.peak_live == 16 * MIB && newer.known.peak_live == 16 * MIB);
}

int main(void) {
  const mh_settings settings = {
      .struct_size = sizeof settings, .memory_limit = 16 * MIB, .forbid_paging = 1};
  EXPECT(mh_create(NULL, &settings, &heap) == MH_OK);
  bad_arguments();
  life_of_a_block(100);
  life_of_a_block(3 * MIB);
  resizing();
  flushing();
  other_struct_sizes();
  EXPECT(mh_empty_cache(heap) == MH_OK && stats().held == 0 && mh_validate(heap) == MH_OK);
  mh_destroy(heap);
  return 0;
}
