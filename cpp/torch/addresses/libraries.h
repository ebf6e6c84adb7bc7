// The libraries in the process, and what each one's imports let it do with a tensor.
#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../common/fork_safe_mutex.h"

#ifdef __APPLE__
#include "images_mach_o.h"
#else
#include "images_elf.h"
#endif

namespace metalheap::addresses {

constexpr std::string_view kTorchLibraries[] = {"libc10", "libc10_cuda", "libtorch_cpu",
                                                "libtorch_cuda", "libtorch_cuda_linalg"};

// A wheel may add to these names.
constexpr std::string_view kThreadPools[] = {"libgomp", "libomp", "libiomp", "libdispatch"};

constexpr std::string_view kTensorCaster =
    "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb";

struct Library {
  enum class Role {
    kTorch,
    kAdapter,
    // It runs a part of a kernel for torch.
    kThreadPool,
    kTorchPython,
    // It can get an address only by a tensor's accessors, or from an operator's arguments.
    kOther,
    // It could also read one straight from a tensor that Python passes it.
    kExtension,
    // The same, from arguments that it unpacks in a way that cannot be followed.
    kOpaque,
  };

  std::string path;
  uintptr_t start = 0, end = 0;
  Role role = Role::kOther;
  std::vector<void**> caster_slots = {};
  // Why a tensor stays, if this is the cause.
  std::string pin_reason = {};
};

class Libraries {
 public:
  // Never destroyed. Make it after mh_create.
  static Libraries& all() {
    static auto& libraries = *new Libraries;
    return libraries;
  }

  // Null for code that is in none, such as what a JIT compiler made.
  const Library* at(const void* code) {
    const std::lock_guard lock(mutex_);
    refresh();
    const auto address = reinterpret_cast<uintptr_t>(code);
    const auto after = std::ranges::upper_bound(loaded_, address, {}, &Library::start);
    return after != loaded_.begin() && address < after[-1]->end ? after[-1] : nullptr;
  }

  const Library* first_opaque() {
    const std::lock_guard lock(mutex_);
    refresh();
    return opaque_;
  }

  // Since the last call.
  std::vector<const Library*> take_new_extensions() {
    const std::lock_guard lock(mutex_);
    refresh();
    return std::exchange(new_extensions_, {});
  }

 private:
  void refresh() {
    const uint64_t before = std::exchange(changes_, image_changes());
    if (changes_ == before) return;
    const std::vector<const Library*> earlier = std::exchange(loaded_, {});
    for_each_image([&](const Image& image) {
      const auto known = std::ranges::lower_bound(earlier, image.start, {}, &Library::start);
      const bool is_known =
          known != earlier.end() && (*known)->start == image.start && (*known)->path == image.path;
      loaded_.push_back(is_known ? *known : &add(image));
    });
    std::ranges::sort(loaded_, {}, &Library::start);
  }

  const Library& add(const Image& image) {
    Library& library = known_.emplace_back(Library{image.path, image.start, image.end});
    const std::string name = library.path.substr(library.path.rfind('/') + 1);
    const std::string stem = name.substr(0, name.find('.'));
    if (std::ranges::count(kTorchLibraries, stem) > 0) {
      library.role = Library::Role::kTorch;
    } else if (stem == "libtorch_python") {
      library.role = Library::Role::kTorchPython;
    } else if (std::ranges::any_of(kThreadPools,
                                   [&](auto pool) { return stem.starts_with(pool); })) {
      library.role = Library::Role::kThreadPool;
    } else {
      read_role(library, image);
    }
    library.pin_reason =
        library.role == Library::Role::kOpaque
            ? "within reach of " + name + ", whose use of tensors cannot be followed"
            : "handed to " + (name.empty() ? "Python" : name);
    if (library.role == Library::Role::kExtension) new_extensions_.push_back(&library);
    if (library.role == Library::Role::kOpaque && !opaque_) opaque_ = &library;
    return library;
  }

  static void read_role(Library& library, const Image& image) {
    bool is_adapter = false, reads_storages = false, unpacks = false;
    image.for_each_import([&](std::string_view name, void** slot) {
      is_adapter |= name == "mh_pager_connect" || name == "mh_recomputer_connect";
      // Each of a storage's inline accessors can call this.
      reads_storages |= name == "_ZNK3c1011StorageImpl27throw_data_ptr_access_errorEv";
      unpacks |= name == "THPVariableClass" || name == "THPStorageClass" ||
                 name.starts_with("_ZN5torch13createStorage") ||
                 name.starts_with("_ZN5torch20createStorageGetType") ||
                 name.starts_with("_ZN5torch3jit8toIValue") || (name == kTensorCaster && !slot);
      if (name == kTensorCaster) library.caster_slots.push_back(slot);
    });
    if (is_adapter) {
      library.role = Library::Role::kAdapter;
    } else if (reads_storages && unpacks) {
      library.role = Library::Role::kOpaque;
    } else if (reads_storages && !library.caster_slots.empty()) {
      library.role = Library::Role::kExtension;
    }
  }

  ForkSafeMutex mutex_;
  uint64_t changes_ = 0;
  // Others keep pointers into it.
  std::deque<Library> known_;
  // By address.
  std::vector<const Library*> loaded_;
  std::vector<const Library*> new_extensions_;
  const Library* opaque_ = nullptr;
};

}  // namespace metalheap::addresses
