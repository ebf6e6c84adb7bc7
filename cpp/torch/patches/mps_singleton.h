// torch has no hook for its MPS allocator, but calls one object for everything, and always
// virtually. So the swap points that object at another class's virtual table.
#pragma once

#include <ATen/mps/MPSAllocatorInterface.h>

#include <cstring>
#include <new>
#include <string_view>
#include <typeinfo>

namespace metalheap::mps {

using at::mps::IMPSAllocator;

class Singleton {
 public:
  // Throws unless torch's object is the class that was checked. Changes nothing in it.
  Singleton() : object_(at::mps::getIMPSAllocator()) {
    TORCH_CHECK(object_, "torch has no MPS allocator on this machine");
    const std::string_view type = typeid(*object_).name();
    TORCH_CHECK(type == "N2at3mps12MPSAllocatorE", "torch's MPS allocator is of type ", type,
                ", so something else has replaced it");
    std::memcpy(copy_, static_cast<const void*>(object_), sizeof(copy_));
  }

  // A copy of the untouched object. Both are thin fronts for one allocator inside torch.
  IMPSAllocator& stock() { return *std::launder(reinterpret_cast<IMPSAllocator*>(copy_)); }

  // From now on, torch's object behaves as a `Subclass`.
  template <class Subclass>
  void become() {
    static_assert(sizeof(Subclass) == sizeof(void*), "`this` will be torch's object");
    static const IMPSAllocator* const prototype = new Subclass;
    set_table(prototype);
  }

  void restore() { set_table(copy_); }

 private:
  void set_table(const void* model) {
    void* table = nullptr;
    std::memcpy(&table, model, sizeof(table));
    __atomic_store_n(reinterpret_cast<void**>(object_), table, __ATOMIC_RELEASE);
  }

  IMPSAllocator* const object_;
  alignas(void*) unsigned char copy_[16];  // The table's address, then the storage flags.
};

}  // namespace metalheap::mps
