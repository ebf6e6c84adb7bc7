// The Metal stand-in's C entry points, which GPU.swift defines.
#pragma once

#include <ATen/mps/MPSStream.h>

#include <cstddef>
#include <cstdint>
#include <functional>

extern "C" {
size_t mh_stand_in_working_set();
size_t mh_stand_in_allocated_size();
void* mh_stand_in_make_buffer(size_t length);
void mh_stand_in_release(void* buffer);
long mh_stand_in_retain_count(const void* buffer);
char* mh_stand_in_contents(const void* buffer);
void* mh_stand_in_make_stream();
void mh_stand_in_fill(void* stream, const void* buffer, size_t offset, size_t size, uint8_t value);
void mh_stand_in_copy(void* stream, const void* source, size_t source_offset, const void* target,
                      size_t target_offset, size_t size);
void mh_stand_in_commit(void* stream, bool waits);
long mh_stand_in_unfinished(void* stream);
void* mh_stand_in_open_commands(void* stream);
void mh_stand_in_add_handler(void* commands, void* context,
                             void (*handler)(void* context, void* commands));
uintptr_t mh_stand_in_status(void* commands);
uintptr_t mh_stand_in_error_code(void* commands);
}

// Runs `work` on the stream's serial queue, as torch's kernels do.
void on_queue(at::mps::MPSStream* stream, const std::function<void()>& work);

// The same for a kernel, after which torch 2.16 may commit.
void encode_kernel(at::mps::MPSStream* stream, const std::function<void()>& work);

// The same for an MPSGraph, after which torch commits if the allocator has no headroom.
void encode_graph(at::mps::MPSStream* stream, const std::function<void()>& work);

// Whether this thread has an Objective-C autorelease pool.
bool has_autorelease_pool();

void wait_for(at::mps::MPSStream* stream);
