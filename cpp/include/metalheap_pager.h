/* Paging with foresight, for this package's own adapters. It is not public, and may change.
 *
 * On a GPU a client makes one call at a time, apart from mh_pager_get_stats. */
#ifndef METALHEAP_PAGER_H
#define METALHEAP_PAGER_H

#include "metalheap.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mh_pager mh_pager;

enum {
  MH_USE_WRITTEN = 1 << 0,
  MH_USE_NEW = 1 << 1,  /* The operator made it. Only such a block's address can ever change. */
  MH_USE_FIXED = 1 << 2 /* Its address must never change again. */
};

enum { MH_ORIGIN_FILE = 1, MH_ORIGIN_OTHER = 2 };

/* One large storage of an operator. */
typedef struct mh_use {
  void* address;
  uint64_t size;
  uint64_t reached; /* How many bytes the operator reads or writes there. */
  uint32_t flags;   /* MH_USE_* */
  int32_t origin;   /* The pager sets it, if it looked, for memory that is not the allocator's. */
} mh_use;

enum { MH_SEIZED = 0, MH_BUSY = 1, MH_FIXED = 2 };

/* Each runs with no lock of the allocator's held, and may be NULL. */
typedef struct mh_pager_client {
  void* context;
  /* Says whether operators should be reported. */
  void (*watch)(void* context, int32_t is_wanted);
  /* Runs a call of the allocator's as one of its own, unless nothing may move just now. */
  void (*take_turn)(void* context, void (*call)(void*), void* argument);
  /* Keeps the block's holder as it is until the pager returns, or says why it cannot move. */
  int32_t (*seize)(void* context, void* address);
  /* The block that was just seized has a new address, and is freed by that one. */
  void (*moved)(void* context, void* from, void* to);
} mh_pager_client;

typedef struct mh_pager_stats {
  uint64_t fetched, written;
  uint64_t reached_away; /* Bytes that operators used while they were away. */
  uint64_t adopted;      /* Bytes of mapped files that a spill file took over. */
  uint64_t waited_nanoseconds;
  uint64_t period; /* The operators with large blocks in the step that it last found. */
} mh_pager_stats;

/* NULL if the device cannot move live memory. It begins switched off. An allocator has at most
 * one, which goes first. */
mh_pager* mh_pager_create(mh_allocator* allocator, const mh_pager_client* client);
void mh_pager_destroy(mh_pager* pager);

void mh_pager_enable(mh_pager* pager, int32_t is_wanted);

/* With an operator's inputs, and then with those and its outputs. */
void mh_pager_begin(mh_pager* pager, mh_use* uses, size_t count);
void mh_pager_end(mh_pager* pager, uint32_t name, mh_use* uses, size_t count);

/* The storage at `address`, whose origin was a file, is gone. */
void mh_pager_forget_mapping(mh_pager* pager, void* address);

/* As mh_allocate, for a large block that the running operator is about to fill. */
mh_status mh_pager_allocate_output(mh_allocator* allocator, size_t size, void** address);

void mh_pager_get_stats(mh_pager* pager, mh_pager_stats* stats);

/* On a virtual GPU, queues work that takes that long and also reaches `bytes_away` across the
 * link. Returns when it will end. */
uint64_t mh_pager_virtual_work(mh_pager* pager, uint64_t nanoseconds, uint64_t bytes_away);

#ifdef __cplusplus
}
#endif

#endif
