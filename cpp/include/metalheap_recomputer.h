/* Recomputation, for this package's own adapters. It is not public, and may change.
 *
 * A value is a storage's contents between two writes. A recipe is an operator that made values from
 * others. The client keeps both, by the numbers that it is given here, and makes one call at a
 * time. */
#ifndef METALHEAP_RECOMPUTER_H
#define METALHEAP_RECOMPUTER_H

#include "metalheap.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mh_recomputer mh_recomputer;
typedef int32_t mh_value;
typedef int32_t mh_recipe;

/* Each runs with no lock of the allocator's held. All but the first two come within a call. */
typedef struct mh_recomputer_client {
  void* context;
  /* Operators should be recorded from now on. It must not call the recomputer. */
  void (*start)(void* context);
  /* Runs a call of the allocator's as one of its own. NULL if a request may drop nothing. */
  void (*take_turn)(void* context, void (*call)(void*), void* argument);
  /* Keeps a resident value's storage alive until `release`. 0 if it has gone. */
  int32_t (*hold)(void* context, mh_value value);
  void (*release)(void* context, mh_value value);
  /* Frees the memory of a value that is held. */
  void (*drop)(void* context, mh_value value);
  /* Its number may be given out again. */
  void (*forget_value)(void* context, mh_value value);
  void (*forget_recipe)(void* context, mh_recipe recipe);
} mh_recomputer_client;

/* The result lasts as long as the allocator. With NULL, the client has ended every value. */
mh_recomputer* mh_recomputer_connect(mh_allocator* allocator, const mh_recomputer_client* client);

/* It counts as in use, and so is not dropped, until mh_recomputer_end_use. */
mh_value mh_recomputer_add_value(mh_recomputer* recomputer, uint64_t size);
void mh_recomputer_begin_use(mh_recomputer* recomputer, mh_value value);
void mh_recomputer_end_use(mh_recomputer* recomputer, mh_value value);
/* Its storage has gone or has been written. */
void mh_recomputer_end_value(mh_recomputer* recomputer, mh_value value);
/* It is resident, and is never to be dropped. */
void mh_recomputer_keep(mh_recomputer* recomputer, mh_value value);

typedef struct mh_work {
  uint64_t bytes, multiply_adds;
  uint64_t nanoseconds; /* 0 where the operator only queues its work. */
} mh_work;

/* The outputs are new, and all are in use. Negative if an input has ended meanwhile. */
mh_recipe mh_recomputer_add_recipe(mh_recomputer* recomputer, const mh_value* inputs,
                                   size_t input_count, const mh_value* outputs, size_t output_count,
                                   mh_work work);

/* After operators have ended. It may drop values, unless `may_drop` is 0. Nonzero if recording
 * should stop: the client then ends every value within the same turn. */
int32_t mh_recomputer_finish_operators(mh_recomputer* recomputer, uint32_t count, int32_t may_drop);

/* Replaying is one series of steps at a time, with other calls between them. */
enum { MH_STEP_DONE = -1, MH_STEP_IMPOSSIBLE = -2 };

/* The next recipe to run, to bring back a value that is in use. With `secures`, also until nothing
 * that is missing depends on it, as before a write. */
mh_recipe mh_recomputer_next_step(mh_recomputer* recomputer, mh_value value, int32_t secures);
/* Whether the step may overwrite that input, which then ends with the step. */
int32_t mh_recomputer_consume(mh_recomputer* recomputer, mh_value value);
/* Whether the step's result at that place in its recipe is wanted. Then it is its number. */
mh_value mh_recomputer_wanted_output(mh_recomputer* recomputer, size_t place);
/* The client holds each result that was wanted. */
void mh_recomputer_finish_step(mh_recomputer* recomputer);
/* After the last step, or one that failed. */
void mh_recomputer_finish_steps(mh_recomputer* recomputer);

typedef struct mh_recomputer_stats {
  uint64_t replays, bytes;
  uint64_t nanoseconds;         /* Measured on the CPU, and estimated elsewhere. */
  uint64_t elapsed_nanoseconds; /* Of the steps that recomputed. */
  uint64_t steps;
  uint64_t peak_dropped_bytes;
  uint64_t recipes, dropped_bytes; /* Just now. */
} mh_recomputer_stats;

/* Any thread may call it at any time. */
void mh_recomputer_get_stats(mh_allocator* allocator, mh_recomputer_stats* stats);

#ifdef __cplusplus
}
#endif

#endif
