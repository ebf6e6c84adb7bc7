/* The C interface of metalheap. docs/how-it-works.md defines the terms used here.
 *
 * Every function may be called from any thread, and in a forked child for the host device. A GPU
 * does not survive a fork: there a child may read and clean up, but never reaches the device, and
 * a call that needs it fails with MH_DEVICE_ERROR.
 * None may be called from a signal handler.
 * A failed call changes no live block, and mh_last_error() then names the cause.
 * Structs start with their own size and only ever grow at the end. Set struct_size to sizeof,
 * and leave a field zero for its default. */
#ifndef METALHEAP_H
#define METALHEAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mh_allocator mh_allocator;

/* A queue of device work: a CUstream on CUDA, any distinct number elsewhere. 0 is the default. */
typedef uint64_t mh_stream;

/* Memory of a pool other than 0 stays mapped and private until mh_release_pool. */
typedef uint64_t mh_pool;

typedef int32_t mh_status;
enum {
  MH_OK = 0,
  MH_OUT_OF_MEMORY = 1,
  MH_BUFFER_TOO_LARGE = 2,
  MH_INVALID_ARGUMENT = 3,
  MH_FOREIGN_ADDRESS = 4, /* The address is not in this allocator's memory. */
  MH_NOT_LIVE = 5,        /* It is, but no live block starts there: a double free, usually. */
  MH_DEVICE_ERROR = 6,    /* The device is missing, or refused. */
  MH_INTERRUPTED = 7,     /* The flush callback asked to stop. */
  MH_CORRUPT = 8          /* mh_validate found a broken invariant. */
};

/* Why this thread's latest failed call failed. Valid until its next failure. Never NULL. */
const char* mh_last_error(void);

/* ---- Making and configuring an allocator ---- */

enum { MH_DEVICE_HOST = 0, MH_DEVICE_METAL = 1, MH_DEVICE_CUDA = 2 };

typedef struct mh_device {
  size_t struct_size;
  int32_t kind;            /* MH_DEVICE_* */
  int32_t ordinal;         /* Which GPU, on CUDA. */
  int32_t is_virtual;      /* Nonzero: act like `kind`, with made-up addresses and no memory. */
  int32_t private_storage; /* Nonzero: Metal's private storage, which cannot page. */
} mh_device;

/* What an allocator could hold, alone on a machine with `size` bytes of RAM or of GPU memory. */
mh_status mh_get_capacity(int32_t kind, uint64_t size, uint64_t* capacity);

enum { MH_POLICY_ADAPTIVE = 0, MH_POLICY_MPS = 1 };

/* As hard_limit: no cap, not even Metal's own or the mps policy's high watermark. */
#define MH_UNLIMITED UINT64_MAX

typedef struct mh_settings {
  size_t struct_size;
  int32_t policy;             /* MH_POLICY_* */
  int32_t forbid_paging;      /* Nonzero: out of memory at the limit. */
  int32_t poison;             /* Nonzero: fill new and freed blocks with 0xFF, a NaN. */
  int32_t idle_milliseconds;  /* Idle time before the cache goes back. Default 3000; -1: never. */
  uint64_t memory_limit;      /* Bounds held - spilled. Default: what the device can hold. */
  uint64_t hard_limit;        /* Bounds held, paging or not. See mh_stats.cap. */
  uint64_t low_watermark;     /* Past this many held bytes, the cache is purged before growing. */
  uint64_t spill_limit;       /* Bounds spilled. */
  uint64_t max_buffer_length; /* Lowers the device's own maximum. */
  const char* spill_dir;      /* The host's paging folder. Copied. Default: the user's cache. */
  /* For the mps policy: torch's mps_large_alloc_threshold_mb, in bytes. */
  uint64_t large_alloc_threshold;
} mh_settings;

/* NULL for `device` is the host, and for `settings` the defaults. */
mh_status mh_create(const mh_device* device, const mh_settings* settings, mh_allocator** allocator);

/* Releases every heap, live blocks included. No other call may be running or follow. */
void mh_destroy(mh_allocator* allocator);

enum {
  MH_SETTING_POLICY = 1 << 0,
  MH_SETTING_FORBID_PAGING = 1 << 1,
  MH_SETTING_POISON = 1 << 2,
  MH_SETTING_IDLE_MILLISECONDS = 1 << 3,
  MH_SETTING_MEMORY_LIMIT = 1 << 4,
  MH_SETTING_HARD_LIMIT = 1 << 5,
  MH_SETTING_LOW_WATERMARK = 1 << 6,
  MH_SETTING_SPILL_LIMIT = 1 << 7,
  MH_SETTING_MAX_BUFFER_LENGTH = 1 << 8,
  MH_SETTING_SPILL_DIR = 1 << 9,
  MH_SETTING_LARGE_ALLOC_THRESHOLD = 1 << 10,
  MH_SETTING_ALL = (1 << 11) - 1
};

/* Replaces the `fields` named, in one step, so that no other thread's change is lost. A lower limit
 * shrinks the cache at once and leaves live blocks alone. */
mh_status mh_change_settings(mh_allocator* allocator, const mh_settings* settings, uint32_t fields);

/* spill_dir in the result stays valid until the allocator is destroyed. */
mh_status mh_get_settings(mh_allocator* allocator, mh_settings* settings);

/* ---- Blocks ---- */

/* The address is a pointer aligned to 64 bytes or more; on Metal it is the id<MTLBuffer>.
 * Size 0 gives NULL. May flush, and so wait, when the limit is near. */
mh_status mh_allocate(mh_allocator* allocator, size_t size, mh_stream stream, mh_pool pool,
                      void** address);

/* Makes a freed block live again at the same address, with its bytes as they are. Only a pool is
 * sure to have kept that memory. */
mh_status mh_allocate_at(mh_allocator* allocator, void* address, size_t size, mh_stream stream,
                         mh_pool pool);

/* Work already queued on the block's stream may still use it. NULL is allowed. A double free is an
 * error, but cannot be seen once the address has been handed out again. */
mh_status mh_free(mh_allocator* allocator, void* address);

/* Frees a block that work unknown to the device still uses. It is in flight until mh_complete. */
mh_status mh_free_later(mh_allocator* allocator, void* address);
mh_status mh_complete(mh_allocator* allocator, void* address);

/* Once freed, the block is not reused until `stream` has passed the work queued by then. */
mh_status mh_record_stream(mh_allocator* allocator, void* address, mh_stream stream);

/* For mh_record_stream on CUDA: the default stream of another GPU. */
#define MH_DEFAULT_STREAM_OF(ordinal) ((mh_stream)(0x8000 + (ordinal)))

/* The same for all of this GPU's streams, which is safe even if they are destroyed meanwhile. */
#define MH_EVERY_STREAM ((mh_stream)0x7FFF)

/* On CUDA, freed memory waits for all of the GPU's streams before it leaves its own, by a call that
 * spoils another library's graph capture. Once any stream is declared, it and a flush wait only for
 * those that are. They must never be destroyed. Declaring MH_EVERY_STREAM undoes this for good. */
mh_status mh_declare_stream(mh_allocator* allocator, mh_stream stream);

/* Lets another CUDA GPU read and write this allocator's blocks, present and future. */
mh_status mh_allow_peer(mh_allocator* allocator, int32_t ordinal);

typedef struct mh_block {
  size_t struct_size;
  uint64_t requested; /* Bytes asked for. */
  uint64_t size;      /* Bytes set aside. */
  void* contents;     /* The bytes as the CPU sees them, or NULL where it cannot. */
  mh_stream stream;
  int32_t is_spilled;        /* Wholly or partly. */
  int32_t has_other_streams; /* From mh_record_stream. Once freed, it will be awaited. */
  mh_pool pool;
} mh_block;

/* Describes the live block that starts at `address`. `block` may be NULL, to test ownership. */
mh_status mh_get_block(mh_allocator* allocator, const void* address, mh_block* block);

/* Changes a live block's size where it lies, which counts as a free and an allocation. Where that
 * cannot be done, as for a small block or on a GPU, nothing changes and `is_done` is set to 0. */
mh_status mh_resize(mh_allocator* allocator, void* address, size_t size, int32_t* is_done);

/* ---- The cache and the queue ---- */

/* Gives back all cached memory. It never waits, so what is in flight stays. */
mh_status mh_empty_cache(mh_allocator* allocator);

/* Waits for queued work, so that what was in flight becomes cached. */
mh_status mh_flush(mh_allocator* allocator);

enum {
  MH_FLUSH_DONE = 0,       /* It waited, for all the work or for as long as it was willing. */
  MH_FLUSH_UNSAFE = 1,     /* This thread cannot wait now. The request overshoots the limit. */
  MH_FLUSH_INTERRUPTED = 2 /* The request fails with MH_INTERRUPTED. */
};

/* Runs on the requesting thread with no lock held, so it may free and complete blocks. */
typedef int32_t (*mh_flush_callback)(void* context);

/* Replaces the device's own way to wait. NULL restores it. */
mh_status mh_set_flush_callback(mh_allocator* allocator, mh_flush_callback callback, void* context);

/* For a wait callback: it waited for the last committed batch. That makes the wait a flush. */
enum { MH_WAIT_DRAINED = 3 };

/* Waits until the oldest committed batch of work (a command buffer) has finished, and commits
 * nothing. If there is none, or it is the last and may_drain is 0, it returns MH_FLUSH_UNSAFE at
 * once. It runs as the flush callback does, and returns an MH_FLUSH_ value or MH_WAIT_DRAINED. */
typedef int32_t (*mh_wait_callback)(void* context, int32_t may_drain);

/* On Metal, opts in to waiting below the limit: a request that would take held past the peak waits
 * for memory in flight instead. So does any request while much is in flight, which keeps room for
 * those that get MH_FLUSH_UNSAFE and must grow. NULL opts out. */
mh_status mh_set_wait_callback(mh_allocator* allocator, mh_wait_callback callback, void* context);

enum {
  MH_COMMIT_NOT_YET = 0,
  MH_COMMIT_ONCE = 1, /* After the next operation. */
  MH_COMMIT_EACH = 2  /* After every operation, until the answer changes. */
};

/* Call it after each request. It says when to commit the open batch, and takes it that the caller
 * does so. Work that is not committed never finishes, and its memory stays in flight. */
mh_status mh_take_commit_request(mh_allocator* allocator, int32_t* wanted);

/* Nonzero if the block is live, or work that was queued when it was freed has yet to finish. It
 * runs on any thread, under the allocator's lock, so it must neither wait nor call the allocator.
 */
typedef int32_t (*mh_use_callback)(void* context, const void* address);

/* On Metal, keeps freed blocks in flight for kernels that hold a bare address, which the device
 * cannot see. NULL removes it. */
mh_status mh_set_use_callback(mh_allocator* allocator, mh_use_callback callback, void* context);

/* Nonzero refuses. It runs on the requesting thread with no lock held. */
typedef int32_t (*mh_paging_callback)(void* context, size_t size);

/* Is asked when a request would begin paging, and can make it run out of memory instead, as a
 * search for what fits needs. NULL removes it. */
mh_status mh_set_paging_callback(mh_allocator* allocator, mh_paging_callback callback,
                                 void* context);

/* Between these two, as during a CUDA graph's capture, no thread flushes, unmaps or asks about
 * queued work. They nest. */
mh_status mh_begin_capture(mh_allocator* allocator);
mh_status mh_end_capture(mh_allocator* allocator);

/* Lets a pool's memory be purged as its blocks are freed. */
mh_status mh_release_pool(mh_allocator* allocator, mh_pool pool);

/* ---- Forks and workers ---- */

/* A forked child gets a copy of the host's spilled blocks. If there is no room for one, the child
 * stops with a message. This takes the room just before a fork, for every allocator, or else fails
 * with MH_OUT_OF_MEMORY and that message. */
mh_status mh_prepare_to_fork(void);

/* Says that this process is one of several that work for another, as a forked child is taken to be.
 * On the host, a worker gives back its cache whenever it waits. */
mh_status mh_mark_as_worker(mh_allocator* allocator);

/* ---- Looking inside ---- */

typedef struct mh_stats {
  size_t struct_size;
  uint64_t live, cached, in_flight; /* These three add up to held. */
  uint64_t held, spilled;
  uint64_t peak_live, peak_held, peak_spilled;
  uint64_t allocations, frees, allocated_bytes;
  uint64_t purges, flushes, out_of_memory_errors;
  uint64_t
      device_calls;   /* Heaps made or released, and runs of pages committed, moved or dropped. */
  uint64_t committed; /* All the bytes ever committed or moved. */
  uint64_t heaps_made, heaps_released, buffers_made;
  uint64_t limit;       /* The least of memory_limit and what the device can hold now. */
  uint64_t device_size; /* RAM, GPU memory, or Metal's recommended working set. */
  uint64_t max_buffer_length;
  int32_t exceeding_system_ram;
  uint64_t waits;   /* Every wait for the queue. Those that emptied it are also flushes. */
  uint64_t retries; /* Requests that found no room until a purge, flush or paging, if then. */
  uint64_t awaited, awaited_blocks; /* What is in flight because of mh_record_stream. */
  uint64_t page_size; /* Heaps of pages are aligned to it, and take memory in such units. */
  uint64_t lifetime_peak_live, lifetime_peak_held, lifetime_peak_spilled; /* Never reset. */
  /* The bound on held, or MH_UNLIMITED. On Metal the process's other Metal memory counts too, and
   * the default is 1.7 times device_size, or device_size plus spill_limit if that is more. */
  uint64_t cap;
} mh_stats;

/* Also asks the device which work has finished and how much it can hold. */
mh_status mh_get_stats(mh_allocator* allocator, mh_stats* stats);

/* The same with no device call: in_flight and limit are as last seen. */
mh_status mh_peek_stats(mh_allocator* allocator, mh_stats* stats);

mh_status mh_reset_peak_stats(mh_allocator* allocator);

/* Memory in use on the device that is not this allocator's. */
typedef struct mh_outside {
  size_t struct_size;
  uint64_t anonymous, files, shared; /* On the host: the rest of the process's resident memory. */
  uint64_t driver; /* On a GPU: the driver's figure. CUDA's counts other processes too. */
} mh_outside;

/* On the host it looks at the page tables of every heap. */
mh_status mh_get_outside(mh_allocator* allocator, mh_outside* outside);

enum { MH_RANGE_LIVE = 0, MH_RANGE_CACHED = 1, MH_RANGE_IN_FLIGHT = 2 };

typedef struct mh_range {
  size_t struct_size;
  uint64_t heap; /* Counts from 0, in the order of the walk. */
  uint64_t offset, size;
  uint64_t requested; /* Live bytes in it. A slab of small blocks is one range. */
  void* address;
  mh_stream stream;
  mh_pool pool;
  int32_t state; /* MH_RANGE_* */
  int32_t is_spilled;
} mh_range;

/* Visits a snapshot of all held memory, by heap and then by offset. */
mh_status mh_walk(mh_allocator* allocator, void (*visit)(void* context, const mh_range* range),
                  void* context);

/* Checks every invariant, in time linear in the number of blocks. */
mh_status mh_validate(mh_allocator* allocator);

/* ---- Owners ---- */

/* A number for whoever made a block. Only the caller knows what it means. 0 is unknown, and so is
 * any past MH_LARGEST_OWNER. The allocator's table is as long as the largest in use. */
typedef uint32_t mh_owner;
#define MH_LARGEST_OWNER 0x100000u
#define MH_NO_BLOCK 0xFFFFFFFFu

/* Runs before each request, on the requesting thread with no lock held. */
typedef mh_owner (*mh_owner_callback)(void* context);

/* Runs in the same way before an out-of-memory error or a warning of paging, and may call
 * mh_walk_holders. It writes UTF-8 for the message to end with, and returns the count of bytes. */
typedef size_t (*mh_describe_callback)(void* context, char* text);
#define MH_LONGEST_DESCRIPTION 4096

/* Turns owners on, and blocks that are live already have owner 0. `describe` may be NULL. A NULL
 * `owner` turns them off, and forgets them. */
mh_status mh_set_owner_callbacks(mh_allocator* allocator, mh_owner_callback owner,
                                 mh_describe_callback describe, void* context);

/* Unless owners are on and a live block starts at `address`, the first gives MH_NO_BLOCK and the
 * second does nothing. A block counts as having always been its new owner's. */
mh_status mh_get_owner(mh_allocator* allocator, const void* address, mh_owner* owner);
mh_status mh_set_owner(mh_allocator* allocator, const void* address, mh_owner owner);

/* Ends a step of the program, and records a mark. A number other than 0 also sets at_mark. */
mh_status mh_mark(mh_allocator* allocator, uint32_t number);

typedef struct mh_holding {
  uint64_t bytes, blocks;
} mh_holding;

enum {
  MH_TREND_STEADY = 0,
  MH_TREND_PILES_UP = 1, /* It keeps adding blocks that it never frees. */
  MH_TREND_SWELLS = 2    /* It keeps replacing its blocks with larger ones. */
};

typedef struct mh_trend {
  uint64_t bytes;
  uint64_t steps; /* In how many steps it has grown. */
  int32_t kind;   /* MH_TREND_* */
  uint32_t blocks;
} mh_trend;

typedef struct mh_holder {
  size_t struct_size;
  mh_owner owner;
  mh_holding now, at_peak;
  mh_holding at_highest_peak; /* mh_reset_peak_stats leaves this one alone. */
  mh_holding at_mark;
  mh_trend trend;
  mh_trend recent_trend; /* As of a recent request, so it outlasts the frees that end a program. */
} mh_holder;

/* Visits a snapshot of each owner that has anything to show. */
mh_status mh_walk_holders(mh_allocator* allocator,
                          void (*visit)(void* context, const mh_holder* holder), void* context);

/* Visits a snapshot of the live blocks, small ones too, whether or not owners are on. */
mh_status mh_walk_blocks(mh_allocator* allocator,
                         void (*visit)(void* context, void* address, uint64_t size, mh_owner owner),
                         void* context);

/* ---- Recording ---- */

enum {
  MH_EVENT_ALLOC = 0, /* address, bytes, stream */
  MH_EVENT_FREE = 1,  /* address */
  MH_EVENT_PURGE = 2, /* bytes given back */
  MH_EVENT_FLUSH = 3, /* bytes in flight before it */
  MH_EVENT_MODE = 4,  /* bytes is 1 on starting to exceed RAM, and 0 on ending */
  MH_EVENT_HELD = 5,  /* For these three, bytes is the counter's new value. */
  MH_EVENT_IN_FLIGHT = 6,
  MH_EVENT_SPILLED = 7,
  MH_EVENT_FAILURE = 8,   /* A request for bytes failed. address is the MH_LIMIT_* that it met. */
  MH_EVENT_LIMIT = 9,     /* address is an MH_LIMIT_*, and bytes its new value. */
  MH_EVENT_OWNER = 10,    /* The block at address has a new owner. */
  MH_EVENT_MARK = 11,     /* bytes is the mark's number. */
  MH_EVENT_OPERATOR = 12, /* bytes is a number for its name. Its uses follow. */
  MH_EVENT_USE = 13       /* address; bytes is 1 if the operator writes the block, and else 0.
                           * stream is how many times over it reads it. */
};

/* Whichever of the first two bounds resident memory is recorded as it changes, the device's room
 * to within a 64th. Each is also recorded, exactly, before a request fails at it. */
enum {
  MH_LIMIT_DEVICE = 0, /* What the device can hold now. */
  MH_LIMIT_MEMORY = 1, /* These four are the settings. */
  MH_LIMIT_HARD = 2,
  MH_LIMIT_SPILL = 3,
  MH_LIMIT_BUFFER_LENGTH = 4
};

/* Comes in arrays, so it never grows. */
typedef struct mh_event {
  uint64_t nanoseconds; /* Since the recording began. */
  uint64_t address, bytes;
  mh_stream stream;
  int32_t kind;   /* MH_EVENT_* */
  uint32_t owner; /* Of a block, or of a failed request. 0 is unknown. */
} mh_event;

/* Visits the latest allocations and frees since owners were turned on, from the oldest. It needs no
 * recording. Each has a size and an owner, and times count from no fixed moment. */
mh_status mh_walk_recent_events(mh_allocator* allocator,
                                void (*visit)(void* context, const mh_event* event), void* context);

typedef struct mh_recording {
  size_t struct_size;
  uint64_t kinds; /* Bit N asks for the MH_EVENT_* N. Default: all. */
  /* Bounds the memory of unread events: while `backlog` of them wait, a request first calls this,
   * on its own thread with no lock held. It should read events, and must not stop the recording. */
  void (*drain)(void* context);
  void* context;
  uint64_t backlog; /* Default 65536. */
} mh_recording;

/* The first events are an MH_EVENT_ALLOC for each block that is already live, at time 0. One
 * recording runs at a time, and a forked child does not inherit it. NULL is the defaults. */
mh_status mh_start_recording_with(mh_allocator* allocator, const mh_recording* recording);

/* Returns once no call of `drain` is running. */
mh_status mh_stop_recording(mh_allocator* allocator);

/* Takes the oldest events. They wait in memory until read, after the recording stops too. */
mh_status mh_read_events(mh_allocator* allocator, mh_event* events, size_t capacity, size_t* count);

/* ---- The virtual device's queue ---- */

/* Queues one operation that uses the block. It runs until it is finished or flushed. */
mh_status mh_virtual_submit(mh_allocator* allocator, void* address, mh_stream stream);

/* Finishes the oldest operations, until at most `remaining` are queued. */
mh_status mh_virtual_finish(mh_allocator* allocator, size_t remaining);

/* Does what torch's adapter does after a request and its kernel: fences the open command buffer,
 * and commits it if the allocator asks. Only a fence shows that work has finished. */
mh_status mh_virtual_end_request(mh_allocator* allocator);

/* From now on work finishes in whole command buffers of this many `operations`, so that
 * mh_virtual_finish may leave more queued, and the allocator waits for them instead of growing.
 * At most 32 are queued: one more finishes the oldest. */
mh_status mh_virtual_use_command_buffers(mh_allocator* allocator, size_t operations);

#ifdef __cplusplus
}
#endif

#endif
