/* Times one allocation and its free, by size, on metalheap or on the process's malloc.
 * Usage: allocate_free alone|million-live|threads SCALE PEER */
#include <metalheap.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ALIGNMENT = 64, ROUNDS = 9, MOST_THREADS = 8, LIVE_BLOCKS = 1000000 };

static mh_allocator* heap; /* NULL when a peer is measured. */
static double seconds_per_round;
static atomic_int threads_not_ready;

static void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  exit(1);
}

static inline void* allocate(size_t size) {
  void* address;
  if (heap) {
    if (mh_allocate(heap, size, 0, 0, &address) != MH_OK) fail(mh_last_error());
  } else if (posix_memalign(&address, ALIGNMENT, size) != 0) {
    fail("posix_memalign failed");
  }
  /* The compiler would otherwise drop a posix_memalign whose result is only freed. */
  __asm__ volatile("" : : "r"(address) : "memory");
  return address;
}

static inline void release(void* address) {
  if (!heap) {
    free(address);
  } else if (mh_free(heap, address) != MH_OK) {
    fail(mh_last_error());
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void* left, const void* right) {
  double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

typedef struct {
  size_t size;
  double seconds_per_pair;
} Job;

static void* time_pairs(void* argument) {
  Job* job = argument;
  const size_t size = job->size;
  release(allocate(size));
  atomic_fetch_sub(&threads_not_ready, 1);
  while (atomic_load(&threads_not_ready) > 0) continue;

  double rounds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = now(), elapsed = 0;
    long pairs = 0;
    /* Growing batches keep the clock's own cost out of fast pairs, and end slow ones on time. */
    for (long batch = 8; elapsed < seconds_per_round; batch += batch / 4) {
      for (long i = 0; i < batch; i++) release(allocate(size));
      pairs += batch;
      elapsed = now() - start;
    }
    rounds[round] = elapsed / pairs;
  }
  qsort(rounds, ROUNDS, sizeof *rounds, ascending);
  job->seconds_per_pair = rounds[ROUNDS / 2];
  return NULL;
}

/* The mean over the threads, of which this is the first. */
static double measure(size_t size, int thread_count) {
  pthread_t threads[MOST_THREADS];
  Job jobs[MOST_THREADS];
  atomic_store(&threads_not_ready, thread_count);
  for (int i = 0; i < MOST_THREADS; i++) jobs[i] = (Job){.size = size};
  for (int i = 1; i < thread_count; i++) {
    if (pthread_create(&threads[i], NULL, time_pairs, &jobs[i]) != 0) fail("no thread to be had");
  }
  time_pairs(&jobs[0]);
  double total = jobs[0].seconds_per_pair;
  for (int i = 1; i < thread_count; i++) {
    pthread_join(threads[i], NULL);
    total += jobs[i].seconds_per_pair;
  }
  return total / thread_count;
}

/* Mostly up to 512 B, one in 500 up to 1 MiB, and with a hole after every fourth. */
static void make_live_blocks(void) {
  static void* holes[LIVE_BLOCKS / 4];
  for (int i = 0; i < LIVE_BLOCKS; i++) {
    size_t largest = i % 500 == 0 ? 1 << 20 : 512;
    allocate(1 + random() % largest);
    if (i % 4 == 0) holes[i / 4] = allocate(1 + random() % largest);
  }
  for (int i = 0; i < LIVE_BLOCKS / 4; i++) release(holes[i]);
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage: allocate_free alone|million-live|threads SCALE PEER");
  seconds_per_round = 0.01 * atof(argv[2]);
  if (strcmp(argv[3], "metalheap") == 0 && mh_create(NULL, NULL, &heap) != MH_OK) {
    fail(mh_last_error());
  }

  char condition[32] = "";
  int thread_count = 1;
  if (strcmp(argv[1], "million-live") == 0) {
    make_live_blocks();
    snprintf(condition, sizeof condition, ", a million live");
  } else if (strcmp(argv[1], "threads") == 0) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    thread_count = cores < 2 ? 2 : cores > MOST_THREADS ? MOST_THREADS : (int)cores;
    snprintf(condition, sizeof condition, ", %d threads", thread_count);
  }

  static const char* const units[] = {"B", "KiB", "MiB", "GiB"};
  for (int shift = 6; shift <= 30; shift += 4) {
    printf("measured {\"case\": \"%d %s%s\", \"seconds\": %.4e, \"per_call\": true}\n",
           1 << shift % 10, units[shift / 10], condition,
           measure((size_t)1 << shift, thread_count));
  }
  puts("answer null");
  return 0;
}
