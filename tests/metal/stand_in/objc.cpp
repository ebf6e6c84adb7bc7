// The little of Objective-C and CoreFoundation that the adapter looks up at run time.
#include <Block/Block.h>

#include <string_view>

#include "gpu.h"

namespace {

using Handler = void (^)(void* commands);

thread_local int pool_depth = 0;

// Metal runs handlers on a dispatch queue of this name.
void run_handler(void* block, void* commands) {
  static const auto queue = dispatch_queue_create("com.Metal.CompletionQueueDispatch", nullptr);
  const auto handler = reinterpret_cast<Handler>(block);
  dispatch_sync(queue, ^{
    handler(commands);
  });
  _Block_release(block);
}

}  // namespace

bool has_autorelease_pool() { return pool_depth > 0; }

extern "C" {

long CFGetRetainCount(const void* object) { return mh_stand_in_retain_count(object); }

void* objc_autoreleasePoolPush() { return ++pool_depth, &pool_depth; }
void objc_autoreleasePoolPop(void*) { --pool_depth; }

const char* sel_registerName(const char* name) { return name; }

uintptr_t objc_msgSend(void* receiver, const char* name, void* argument) {
  const std::string_view selector = name;
  if (!receiver) return 0;
  if (selector == "rootCommandBuffer") return uintptr_t(static_cast<Commands*>(receiver)->root);
  if (selector == "status") return mh_stand_in_status(receiver);
  TORCH_INTERNAL_ASSERT(selector == "addCompletedHandler:", "unrecognized selector ", selector);
  mh_stand_in_add_handler(receiver, _Block_copy(argument), &run_handler);
  return 0;
}

// Has `work` run as a completion handler of the open command buffer.
void stand_in_run_on_completion(void (*work)()) {
  auto* stream = at::mps::getCurrentMPSStream();
  on_queue(stream, [=] {
    const Handler handler = ^(void*) {
      work();
    };
    objc_msgSend(static_cast<Commands*>(stream->commandBuffer())->root,
                 "addCompletedHandler:", reinterpret_cast<void*>(handler));
  });
}
}
