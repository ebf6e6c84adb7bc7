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
void mh_stand_in_retain(void* object);
void mh_stand_in_release(void* object);
long mh_stand_in_retain_count(const void* buffer);
char* mh_stand_in_contents(const void* buffer);
void* mh_stand_in_make_queue();
void* mh_stand_in_make_commands(void* queue);
void* mh_stand_in_make_encoder(void* commands);
void mh_stand_in_end_encoding(void* encoder);
void mh_stand_in_fill(void* encoder, const void* buffer, size_t offset, size_t size, uint8_t value,
                      bool by_address);
void mh_stand_in_copy(void* encoder, const void* source, size_t source_offset, const void* target,
                      size_t target_offset, size_t size);
void mh_stand_in_commit(void* commands);
void mh_stand_in_wait(void* commands);
void mh_stand_in_add_handler(void* commands, void* context,
                             void (*handler)(void* context, void* commands));
uintptr_t mh_stand_in_status(void* commands);
}

// An MPSCommandBuffer, which outlasts a commit with a new MTLCommandBuffer inside.
struct Commands {
  void* root;
};

// Runs `work` on the stream's serial queue, after which torch may commit, as its kernels do.
void on_queue(at::mps::MPSStream* stream, const std::function<void()>& work);

// The same with an encoder of its own, as for a blit or an MPSGraph, and then `sync`.
void encode(at::mps::MPSStream* stream, at::mps::SyncType sync,
            const std::function<void(void* encoder)>& work);

// Whether this thread has an Objective-C autorelease pool.
bool has_autorelease_pool();

void wait_for(at::mps::MPSStream* stream);
void wait_for_every_stream();
