/* Paging with foresight, for this package's own adapters. It is not public, and may change.
 *
 * On a GPU a client makes one call at a time, apart from those that only read. */
#ifndef METALHEAP_PAGER_H
#define METALHEAP_PAGER_H

#include "metalheap.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  MH_USE_WRITTEN = 1 << 0,
  MH_USE_MAY_BE_WRITTEN = 1 << 1, /* Nobody knows that it is not. */
  MH_USE_NEW = 1 << 2 /* The operator made it. Only such a block's address can ever change. */
};

enum { MH_ORIGIN_FILE = 1, MH_ORIGIN_OTHER = 2 };

/* One large storage of an operator. */
typedef struct mh_use {
  void* address;
  uint64_t size;
  uint64_t reached;       /* The sum of mh_pager_reach over the operator's tensors there. */
  uint32_t flags;         /* MH_USE_* */
  int32_t origin;         /* The pager sets it, if it looked, for memory that is not ours. */
  const char* pin_reason; /* Why its address must never change again, or NULL. */
} mh_use;

/* How an operator goes through a tensor. */
enum { MH_ACCESS_ONCE = 0, MH_ACCESS_PARTIAL = 1, MH_ACCESS_PRODUCT = 2, MH_ACCESS_REPEATED = 3 };

/* What would cross the link, were the tensor read where it lies. A product multiplies it by `rows`,
 * each of which needs one of its `matrices`. */
uint64_t mh_pager_reach(int32_t access, uint64_t bytes, uint64_t rows, uint64_t matrices);

enum { MH_SEIZED = 0, MH_BUSY = 1, MH_PINNED = 2 };

/* How much a client should follow. One without `list` is asked only for the first or the last. */
enum {
  MH_OBSERVE_NOTHING = 0,
  MH_OBSERVE_ADDRESSES = 1, /* Enough to know later that the present blocks may move. */
  MH_OBSERVE_TENSORS = 2,   /* Blocks may move, but only unusual uses of them need be reported. */
  MH_OBSERVE_OPERATORS = 3
};

/* `birth` rises with the time at which it was made. An idle one is in no operator just now. */
typedef void (*mh_visit_movable)(void* argument, void* address, uint64_t birth, int32_t is_idle);

/* Each runs with no lock of the allocator's held, and may be NULL. */
typedef struct mh_pager_client {
  void* context;
  /* Gives an MH_OBSERVE_*. It must not call the pager. */
  void (*observe)(void* context, int32_t level);
  /* Runs a call of the allocator's as one of its own, unless nothing may move just now. */
  void (*take_turn)(void* context, void (*call)(void*), void* argument);
  /* Keeps the block's holder as it is until the pager returns, or says why it cannot move. */
  int32_t (*seize)(void* context, void* address);
  /* The block that was just seized has a new address, and is freed by that one. */
  void (*moved)(void* context, void* from, void* to);
  /* Visits the blocks that can move, of those that have been on no stream but the default. */
  void (*list)(void* context, mh_visit_movable visit, void* argument);
} mh_pager_client;

/* Does nothing if the device cannot move live memory. With NULL, each block stays where it is. */
void mh_pager_connect(mh_allocator* allocator, const mh_pager_client* client);

/* With an operator's inputs, and then with those and its outputs. The first also comes before a
 * block's address is given out, with a pin_reason: it is then good on every stream. */
void mh_pager_begin(mh_allocator* allocator, mh_stream stream, mh_use* uses, size_t count);
void mh_pager_end(mh_allocator* allocator, mh_stream stream, uint32_t name, mh_use* uses,
                  size_t count);

/* In place of mh_pager_end, for operators that were not reported. */
void mh_pager_count_operators(mh_allocator* allocator, uint32_t count);

/* The program has mapped a file, privately and so that it can write. */
void mh_pager_note_mapping(mh_allocator* allocator, uint64_t size);

/* In the parent, once every lock that the fork held is free. */
void mh_pager_note_fork(mh_allocator* allocator);

/* The storage at `address`, whose origin was a file, is gone. */
void mh_pager_forget_mapping(mh_allocator* allocator, void* address);

/* As mh_allocate, for a large block that the running operator is about to fill. */
mh_status mh_pager_allocate_output(mh_allocator* allocator, size_t size, void** address);

typedef struct mh_pager_stats {
  uint64_t fetched, written;
  uint64_t reached_offloaded; /* Bytes that operators used while they were offloaded. */
  uint64_t adopted;           /* Bytes of mapped files that a spill file took over. */
  uint64_t waited_nanoseconds;
  uint64_t period; /* The operators with large blocks in the step that it last found. */
} mh_pager_stats;

void mh_pager_get_stats(mh_allocator* allocator, mh_pager_stats* stats);

/* Visits the bytes that could not move, by the reason, as of when they were the most. */
void mh_pager_walk_pins(mh_allocator* allocator,
                        void (*visit)(void* context, const char* reason, uint64_t bytes),
                        void* context);

/* On a virtual GPU, queues work that takes that long and also reaches `bytes_offloaded` across the
 * link. Returns when it will end. */
uint64_t mh_pager_virtual_work(mh_allocator* allocator, uint64_t nanoseconds,
                               uint64_t bytes_offloaded);

#ifdef __cplusplus
}
#endif

#endif
