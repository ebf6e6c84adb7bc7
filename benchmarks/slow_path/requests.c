/* Times one request on the slow path, among N blocks and among 10N, on each virtual device.
 * Usage: requests growth-among-holes|frees-above-the-limit SCALE metalheap */
#include <metalheap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MIB = 1 << 20, BLOCKS = 2000 };

static void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  exit(1);
}

static void check(mh_status status) {
  if (status != MH_OK) fail(mh_last_error());
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

/* Every other block of 5 MiB is freed first. Then come requests that fit in no hole, or frees
 * under a limit that the live blocks are far past. */
static double seconds_per_request(int32_t kind, int grows, int count) {
  const mh_device device = {.struct_size = sizeof device, .kind = kind, .is_virtual = 1};
  mh_settings settings = {.struct_size = sizeof settings, .idle_milliseconds = -1};
  mh_allocator* heap;
  check(mh_create(&device, &settings, &heap));
  void** blocks = calloc(count, sizeof *blocks);
  if (!blocks) fail("no memory for the list of blocks");
  for (int i = 0; i < count; i++) check(mh_allocate(heap, 5 * MIB, 0, 0, &blocks[i]));
  for (int i = 1; i < count; i += 2) check(mh_free(heap, blocks[i]));
  if (!grows) {
    settings.memory_limit = 16 * MIB;
    check(mh_change_settings(heap, &settings, MH_SETTING_ALL));
  }

  int requests = 0;
  const double start = now();
  for (int i = 0; i < count; i += grows ? 2 : 4, requests++) {
    check(grows ? mh_allocate(heap, 6 * MIB, 0, 0, &blocks[i + 1]) : mh_free(heap, blocks[i]));
  }
  const double elapsed = now() - start;
  mh_destroy(heap);
  free(blocks);
  return elapsed / requests;
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage: requests growth-among-holes|frees-above-the-limit SCALE metalheap");
  if (strcmp(argv[3], "metalheap") != 0) fail("only metalheap has this slow path");
  const double wanted = BLOCKS * atof(argv[2]);
  if (!(wanted <= 1e7)) fail("the scale is too large");
  const int grows = strcmp(argv[1], "growth-among-holes") == 0;
  const int count = wanted < 4 ? 4 : (int)wanted / 4 * 4;

  static const char* const names[] = {
      [MH_DEVICE_HOST] = "host", [MH_DEVICE_METAL] = "metal", [MH_DEVICE_CUDA] = "cuda"};
  for (int32_t kind = 0; kind < 3; kind++) {
    seconds_per_request(kind, grows, count); /* A cold start would flatter the ratio. */
    const double few = seconds_per_request(kind, grows, count);
    const double many = seconds_per_request(kind, grows, 10 * count);
    printf(
        "measured {\"case\": \"%s, %s, N = %d\", \"part\": \"scaling\", \"seconds\": %.4e, "
        "\"steps\": [%.4e, %.4e]}\n",
        argv[1], names[kind], count, many, few, many);
  }
  puts("answer null");
  return 0;
}
