// What paging needs from the adapter of a device on which tensors change their addresses.
#pragma once

#include <c10/core/Allocator.h>

#include "metalheap.h"

namespace metalheap::paging {

class Backend {
 public:
  virtual c10::DeviceType type() const = 0;
  virtual c10::DeviceIndex count() const = 0;
  virtual mh_allocator* heap(c10::DeviceIndex device) = 0;
  virtual c10::DeleterFnPtr deleter() const = 0;
  // This thread's.
  virtual mh_stream current_stream(c10::DeviceIndex device) = 0;
  virtual bool is_capturing(c10::DeviceIndex device) = 0;
  virtual void note_move(void* from, void* to, c10::DeviceIndex device) = 0;

 protected:
  ~Backend() = default;
};

}  // namespace metalheap::paging
