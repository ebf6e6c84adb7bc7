// The libraries in the process, and what each one's imports let it do with a tensor.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../common/fork_safe_mutex.h"

namespace metalheap::paging {

constexpr std::string_view kTorchLibraries[] = {"libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so", "libtorch_cuda_linalg.so"};

constexpr std::string_view kTensorCaster =
    "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb";

struct Library {
  enum class Role {
    kTorch,  // Or this adapter.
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
  Libraries() {
    Dl_info own{};
    dladdr(reinterpret_cast<void*>(&all), &own);
    own_start_ = reinterpret_cast<uintptr_t>(own.dli_fbase);
  }

  void refresh() {
    const auto count = [](dl_phdr_info* first, size_t, void* changes) {
      *static_cast<uint64_t*>(changes) = first->dlpi_adds + first->dlpi_subs;
      return 1;
    };
    const uint64_t before = changes_;
    dl_iterate_phdr(count, &changes_);
    if (changes_ == before) return;
    earlier_ = std::exchange(loaded_, {});
    const auto visit = [](dl_phdr_info* info, size_t, void* self) {
      static_cast<Libraries*>(self)->add(*info);
      return 0;
    };
    dl_iterate_phdr(visit, this);
    std::ranges::sort(loaded_, {}, &Library::start);
  }

  void add(const dl_phdr_info& info) {
    Library library{info.dlpi_name, UINTPTR_MAX, 0};
    const ElfW(Dyn)* dynamic = nullptr;
    for (const ElfW(Phdr)& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
      const uintptr_t start = info.dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) dynamic = reinterpret_cast<const ElfW(Dyn)*>(start);
      if (segment.p_type != PT_LOAD) continue;
      library.start = std::min(library.start, start);
      library.end = std::max(library.end, start + segment.p_memsz);
    }
    const auto known = std::ranges::lower_bound(earlier_, library.start, {}, &Library::start);
    if (known != earlier_.end() && (*known)->start == library.start && (*known)->path == library.path) {
      return loaded_.push_back(*known);
    }

    const std::string name = library.path.substr(library.path.rfind('/') + 1);
    if (std::ranges::count(kTorchLibraries, name) > 0 || library.start == own_start_) {
      library.role = Library::Role::kTorch;
    } else if (name == "libtorch_python.so") {
      library.role = Library::Role::kTorchPython;
    } else if (dynamic) {
      read_imports(library, info.dlpi_addr, dynamic);
    }
    library.pin_reason = library.role == Library::Role::kOpaque
                             ? "within reach of " + name + ", whose use of tensors cannot be followed"
                             : "handed to " + (name.empty() ? "Python" : name);
    const Library* added = loaded_.emplace_back(&known_.emplace_back(std::move(library)));
    if (added->role == Library::Role::kExtension) new_extensions_.push_back(added);
    if (added->role == Library::Role::kOpaque && !opaque_) opaque_ = added;
  }

  static void read_imports(Library& library, uintptr_t base, const ElfW(Dyn)* dynamic) {
    const auto value = [dynamic](ElfW(Sxword) tag) {
      const ElfW(Dyn)* entry = dynamic;
      while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
      return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
    };
    // Some linkers leave these as offsets.
    const auto address = [&](ElfW(Sxword) tag) { return value(tag) + (value(tag) < base ? base : 0); };
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
    bool reads_storages = false, unpacks = false;
    for (const auto& [start, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
      const auto* first = reinterpret_cast<const ElfW(Rela)*>(address(start));
      // Those at the front of the first table name no symbol, and can be millions.
      const size_t count = value(size) / sizeof *first, skipped = start == DT_RELA ? value(DT_RELACOUNT) : 0;
      for (const ElfW(Rela)& relocation : std::span(first, count).subspan(std::min(skipped, count))) {
        const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_shndx != SHN_UNDEF) continue;
        const std::string_view name = names + symbol.st_name;
        // Each of a storage's inline accessors can call this.
        reads_storages |= name == "_ZNK3c1011StorageImpl27throw_data_ptr_access_errorEv";
        unpacks |= name == "THPVariableClass" || name == "THPStorageClass" ||
                   name.starts_with("_ZN5torch13createStorage") ||
                   name.starts_with("_ZN5torch20createStorageGetType") ||
                   name.starts_with("_ZN5torch3jit8toIValue");
        if (name == kTensorCaster) {
          library.caster_slots.push_back(reinterpret_cast<void**>(base + relocation.r_offset));
        }
      }
    }
    if (!reads_storages) return;
    if (!library.caster_slots.empty()) library.role = Library::Role::kExtension;
    if (unpacks) library.role = Library::Role::kOpaque;
  }

  uintptr_t own_start_;
  ForkSafeMutex mutex_;
  uint64_t changes_ = 0;
  // Others keep pointers into it.
  std::deque<Library> known_;
  // By address.
  std::vector<const Library*> loaded_, earlier_;
  std::vector<const Library*> new_extensions_;
  const Library* opaque_ = nullptr;
};

}  // namespace metalheap::paging
