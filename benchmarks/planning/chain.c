/* Times a step whose every tensor is saved, in half its memory, on the virtual host. No kernel
 * runs, so this is the cost of recording, choosing and replaying, and of the requests. Usage: chain
 * OPERATORS */
#include <metalheap_recomputer.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZE = 2 << 20 };

static mh_allocator* heap;
static mh_recomputer* recomputer;
/* By value. */
static void** addresses;

static void check(mh_status status) {
  if (status == MH_OK) return;
  fprintf(stderr, "%s\n", mh_last_error());
  exit(1);
}

static void* allocate(void) {
  void* address;
  check(mh_allocate(heap, SIZE, 0, 0, &address));
  return address;
}

static void start(void* context) { (void)context; }
static void take_turn(void* context, void (*call)(void*), void* argument) {
  (void)context, call(argument);
}
static int32_t hold(void* context, mh_value value) { return (void)context, value >= 0; }
static void ignore(void* context, int32_t number) { (void)context, (void)number; }
static void drop(void* context, mh_value value) {
  (void)context, check(mh_free(heap, addresses[value]));
}

static void forward(mh_value* chain, int count) {
  for (int index = 0; index < count; ++index) {
    if (index > 0) mh_recomputer_begin_use(recomputer, chain[index - 1]);
    void* address = allocate();
    chain[index] = mh_recomputer_add_value(recomputer, SIZE);
    addresses[chain[index]] = address;
    if (index > 0) {
      const mh_work work = {.nanoseconds = index % 3 ? 1000 : 50000};
      mh_recomputer_add_recipe(recomputer, &chain[index - 1], 1, &chain[index], 1, work);
      mh_recomputer_end_use(recomputer, chain[index - 1]);
      mh_recomputer_end_use(recomputer, chain[index]);
    }
    mh_recomputer_finish_operators(recomputer, 0, 1);
  }
}

static void backward(const mh_value* chain, int count) {
  for (int index = count - 1; index > 0; --index) {
    mh_recomputer_begin_use(recomputer, chain[index]);
    while (mh_recomputer_next_step(recomputer, chain[index], 0) >= 0) {
      void* address = allocate();
      addresses[mh_recomputer_wanted_output(recomputer, 0)] = address;
      mh_recomputer_finish_step(recomputer);
    }
    mh_recomputer_finish_steps(recomputer);
    mh_recomputer_end_use(recomputer, chain[index]);
    check(mh_free(heap, addresses[chain[index]]));
    mh_recomputer_end_value(recomputer, chain[index]);
  }
}

int main(int argc, char** argv) {
  const int count = argc == 2 ? atoi(argv[1]) : 0;
  if (count < 100) return fputs("usage: chain OPERATORS, of at least 100\n", stderr), 2;
  const mh_device device = {.struct_size = sizeof device, .is_virtual = 1};
  const mh_settings settings = {.struct_size = sizeof settings,
                                .memory_limit = count / 2 * (uint64_t)SIZE};
  check(mh_create(&device, &settings, &heap));
  const mh_recomputer_client client = {NULL, start, take_turn, hold, ignore, drop, ignore, ignore};
  recomputer = mh_recomputer_connect(heap, &client);
  mh_value* chain = calloc(count, sizeof *chain);
  addresses = calloc(count, sizeof *addresses);

  const clock_t before = clock();
  forward(chain, count);
  backward(chain, count);
  mh_recomputer_stats stats;
  mh_recomputer_get_stats(heap, &stats);
  printf("%f %llu\n", (double)(clock() - before) / CLOCKS_PER_SEC,
         (unsigned long long)stats.replays);
  return 0;
}
