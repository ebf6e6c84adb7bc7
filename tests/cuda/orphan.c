/* Makes every call of the C interface in a forked child, on an allocator of a GPU that has live,
 * cached and in-flight memory. Prints each call's status and how often it reached the driver. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "metalheap.h"

#define MIB ((size_t)1 << 20)
#define SHOW(function, ...) show(#function, function(__VA_ARGS__))

static long (*driver_calls)(const char* name);
static long calls_before;

static void show(const char* function, mh_status status) {
  printf("%s %d %ld\n", function, status, driver_calls("") - calls_before);
  calls_before = driver_calls("");
}

static void visit(void* context, const mh_range* range) { *(uint64_t*)context += range->size; }
static void visit_holder(void* context, const mh_holder* holder) { (void)context, (void)holder; }
static void visit_event(void* context, const mh_event* event) { (void)context, (void)event; }
static void visit_block(void* context, void* address, uint64_t size, mh_owner owner) {
  (void)context, (void)address, (void)size, (void)owner;
}
static mh_owner anyone(void* context) { return (void)context, 1; }
static int32_t give_up(void* context) { return (void)context, MH_FLUSH_UNSAFE; }

static void* allocate(mh_allocator* heap, size_t size, mh_pool pool) {
  void* address;
  if (mh_allocate(heap, size, 0, pool, &address) != MH_OK) exit(1);
  return address;
}

int main(void) {
  const mh_device gpu = {.struct_size = sizeof gpu, .kind = MH_DEVICE_CUDA};
  mh_settings settings = {.struct_size = sizeof settings, .poison = 1};
  mh_allocator *heap, *other;
  if (mh_create(&gpu, &settings, &heap) != MH_OK) return 1;
  *(void**)&driver_calls = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_calls");
  void *live = allocate(heap, 8 * MIB, 0), *late = allocate(heap, 100, 0);
  void *pooled = allocate(heap, 8 * MIB, 1), *busy = allocate(heap, 8 * MIB, 0), *address;
  mh_record_stream(heap, live, 3);
  mh_record_stream(heap, busy, 3);
  mh_free(heap, busy);
  mh_free(heap, pooled);

  if (fork() != 0) {
    int status = -1;
    wait(&status);
    return status != 0 || mh_free(heap, live) != MH_OK || mh_validate(heap) != MH_OK;
  }
  alarm(20);
  calls_before = driver_calls("");
  mh_block block = {.struct_size = sizeof block};
  mh_stats stats = {.struct_size = sizeof stats};
  mh_event event;
  size_t count;
  uint64_t held = 0;
  settings.memory_limit = MIB;
  SHOW(mh_allocate, heap, 100, 0, 0, &address);
  show("mh_last_error", *mh_last_error() ? MH_OK : MH_CORRUPT);
  SHOW(mh_allocate_at, heap, pooled, 8 * MIB, 0, 1);
  SHOW(mh_record_stream, heap, live, 4);
  SHOW(mh_declare_stream, heap, 4);
  SHOW(mh_allow_peer, heap, 1);
  SHOW(mh_get_block, heap, live, &block);
  SHOW(mh_resize, heap, live, MIB, &(int32_t){0});
  SHOW(mh_change_settings, heap, &settings, MH_SETTING_MEMORY_LIMIT);
  SHOW(mh_get_settings, heap, &settings);
  SHOW(mh_set_owner_callbacks, heap, anyone, NULL, NULL);
  SHOW(mh_set_owner, heap, live, 2);
  SHOW(mh_get_owner, heap, live, &(mh_owner){0});
  SHOW(mh_mark, heap, 1);
  SHOW(mh_walk_holders, heap, visit_holder, NULL);
  SHOW(mh_walk_blocks, heap, visit_block, NULL);
  SHOW(mh_walk_recent_events, heap, visit_event, NULL);
  SHOW(mh_free, heap, live);
  SHOW(mh_free_later, heap, late);
  SHOW(mh_complete, heap, late);
  SHOW(mh_start_recording_with, heap, NULL);
  SHOW(mh_stop_recording, heap);
  SHOW(mh_read_events, heap, &event, 1, &count);
  SHOW(mh_flush, heap);
  SHOW(mh_set_flush_callback, heap, give_up, NULL);
  SHOW(mh_set_wait_callback, heap, NULL, NULL);
  SHOW(mh_set_use_callback, heap, NULL, NULL);
  SHOW(mh_get_capacity, MH_DEVICE_CUDA, 8192 * (uint64_t)MIB, &(uint64_t){0});
  SHOW(mh_take_commit_request, heap, &(int32_t){0});
  SHOW(mh_set_paging_callback, heap, NULL, NULL);
  SHOW(mh_begin_capture, heap);
  SHOW(mh_end_capture, heap);
  SHOW(mh_release_pool, heap, 1);
  SHOW(mh_empty_cache, heap);
  SHOW(mh_get_stats, heap, &stats);
  SHOW(mh_peek_stats, heap, &stats);
  SHOW(mh_get_outside, heap, &(mh_outside){.struct_size = sizeof(mh_outside)});
  SHOW(mh_reset_peak_stats, heap);
  SHOW(mh_walk, heap, visit, &held);
  SHOW(mh_validate, heap);
  SHOW(mh_mark_as_worker, heap);
  show("mh_prepare_to_fork", mh_prepare_to_fork());
  SHOW(mh_virtual_submit, heap, live, 0);
  SHOW(mh_virtual_finish, heap, 0);
  SHOW(mh_virtual_end_request, heap);
  SHOW(mh_virtual_use_command_buffers, heap, 1);
  SHOW(mh_create, &gpu, NULL, &other);
  mh_destroy(heap);
  show("mh_destroy", MH_OK);
  return held != stats.held;
}
