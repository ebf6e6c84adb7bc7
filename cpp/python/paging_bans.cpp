// `metalheap.paging(False)`. Python can raise KeyboardInterrupt between any two of its own
// statements, so a ban begins and ends in one native call. The GIL guards all of this.
#include "paging_bans.h"

#include <map>

#include "allocator.h"

namespace metalheap {
namespace {

struct Bans {
  size_t open = 0;
  // The installed allocators, which are never destroyed, and whether their settings permit paging.
  std::map<mh_allocator*, bool> followers;

  // Never destroyed either: a ban can end while the interpreter does.
  static Bans& all() {
    static auto* bans = new Bans;
    return *bans;
  }

  void apply() const {
    for (const auto& [allocator, permits_paging] : followers) {
      mh_settings settings{};
      settings.struct_size = sizeof settings;
      settings.forbid_paging = open > 0 || !permits_paging;
      mh_change_settings(allocator, &settings, MH_SETTING_FORBID_PAGING);
    }
  }
};

class PagingBan {
 public:
  PagingBan() = default;
  PagingBan(const PagingBan&) = delete;
  // Should an interrupt come between `begin` and the block that would end it.
  ~PagingBan() {
    while (depth_ > 0) end();
  }

  void begin() {
    ++depth_;
    ++Bans::all().open;
    Bans::all().apply();
  }

  void end() {
    if (depth_ == 0) return;
    --depth_;
    --Bans::all().open;
    Bans::all().apply();
  }

 private:
  size_t depth_ = 0;
};

}  // namespace

void bind_paging_bans(pybind11::module_& module) {
  pybind11::class_<PagingBan>(module, "PagingBan")
      .def(pybind11::init())
      .def("__enter__", &PagingBan::begin)
      .def("__exit__", [](PagingBan& self, const pybind11::args&) { self.end(); });
  module.def("is_paging_banned", [] { return Bans::all().open > 0; });
  module.def("follow_paging_bans", [](NativeAllocator& allocator, bool permits_paging) {
    allocator.keep_for_ever();
    Bans::all().followers[allocator.get()] = permits_paging;
    Bans::all().apply();
  });
}

}  // namespace metalheap
