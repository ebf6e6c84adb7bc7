/* Takes the whole ladder while malloc has nothing left. Usage: exhausted SPILL_DIR */
#include <metalheap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define EXPECT(condition)                                                         \
  if (!(condition)) {                                                             \
    fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, mh_last_error()); \
    exit(1);                                                                      \
  }

enum { MIB = 1 << 20, BLOCKS = 600 };

static void exhaust_malloc(void) {
  for (size_t size = MIB; size > 0; size = size > 2048 ? size / 2 : size - 8) {
    while (1) {
      void* volatile kept = malloc(size);
      if (!kept) break;
    }
  }
}

static size_t size_of(int index) { return index % 50 == 0 ? 3 * MIB : 100 + 997 * (size_t)index; }

static void use(mh_allocator* heap, int has_memory) {
  static unsigned char* blocks[BLOCKS];
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < BLOCKS; i++) {
      EXPECT(mh_allocate(heap, size_of(i), i % 3, 0, (void**)&blocks[i]) == MH_OK);
      EXPECT(mh_record_stream(heap, blocks[i], 7) == MH_OK);
      if (has_memory) blocks[i][size_of(i) - 1] = (unsigned char)i;
      /* It fails for hundreds of sizes, which is too slow to repeat for every block. */
      if (i % 25 == 24) exhaust_malloc();
    }
    for (int i = 0; i < BLOCKS; i++) {
      if (has_memory) EXPECT(blocks[i][size_of(i) - 1] == (unsigned char)i);
      if (!has_memory) EXPECT(mh_virtual_submit(heap, blocks[i], 7) == MH_OK);
      EXPECT(mh_free(heap, blocks[i]) == MH_OK);
    }
    if (round == 1) EXPECT(mh_empty_cache(heap) == MH_OK);
  }
  mh_stats stats = {.struct_size = sizeof stats};
  EXPECT(mh_get_stats(heap, &stats) == MH_OK && stats.live == 0 && stats.peak_spilled > 0);

  const mh_settings no_paging = {.struct_size = sizeof no_paging, .forbid_paging = 1};
  EXPECT(mh_change_settings(heap, &no_paging, MH_SETTING_FORBID_PAGING) == MH_OK);
  void* block;
  EXPECT(mh_allocate(heap, 512 * MIB, 0, 0, &block) == MH_OUT_OF_MEMORY);
  EXPECT(strstr(mh_last_error(), "could not find 512 MiB"));
  EXPECT(mh_free(heap, &block) == MH_FOREIGN_ADDRESS);
  EXPECT(mh_validate(heap) == MH_OK);
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  const mh_settings settings = {
      .struct_size = sizeof settings, .memory_limit = 64 * MIB, .spill_dir = argv[1]};
  mh_allocator* heaps[4];
  for (int i = 0; i < 4; i++) {
    const mh_device device = {.struct_size = sizeof device, .kind = i % 3, .is_virtual = i > 0};
    EXPECT(mh_create(&device, &settings, &heaps[i]) == MH_OK);
  }
  const struct rlimit limit = {128 * MIB, 128 * MIB};
  EXPECT(setrlimit(RLIMIT_DATA, &limit) == 0);
  exhaust_malloc();
  for (int i = 0; i < 4; i++) use(heaps[i], i == 0);
  return 0;
}
