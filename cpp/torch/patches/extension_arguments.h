// Tells a listener of each tensor that Python passes to an extension.
//
// The extension's own entry for torch's pybind11 caster is replaced, so torch's calls are not.
#pragma once

#include <ATen/core/Tensor.h>
#include <dlfcn.h>

#include "../addresses/libraries.h"
#include "slots.h"

namespace metalheap::patches {

class ExtensionArguments {
 public:
  using Listener = void (*)(const at::Tensor& tensor);

  // Hold no lock: it waits for a library that another thread is loading. False if it failed.
  static bool install(const addresses::Library& library, Listener listener) {
    // The handle is kept, so that the library stays.
    void* const handle = dlopen(library.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* const original = handle ? dlsym(handle, addresses::kTensorCaster.data()) : nullptr;
    if (!original) return false;
    original_ = reinterpret_cast<Load>(original);
    listener_ = listener;
    return std::ranges::all_of(library.caster_slots, [](void** slot) {
      return replace(slot, reinterpret_cast<void*>(&load));
    });
  }

 private:
  // The caster's one member is the tensor.
  using Load = bool (*)(at::Tensor* caster, void* object, bool converts);

  static bool load(at::Tensor* caster, void* object, bool converts) {
    const bool is_tensor = original_(caster, object, converts);
    if (is_tensor && caster->defined()) listener_(*caster);
    return is_tensor;
  }

  static inline Load original_ = nullptr;
  static inline Listener listener_ = nullptr;
};

}  // namespace metalheap::patches
