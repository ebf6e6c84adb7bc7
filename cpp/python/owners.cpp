// Connects allocators to the table of owners, and gives Python both.
#include <pybind11/stl.h>

#include <algorithm>
#include <atomic>

#include "allocator.h"
#include "holders.h"
#include "shared_ledger.h"

namespace py = pybind11;
using namespace py::literals;

namespace metalheap::explain {
namespace {

// Every allocator that has had owners. Only Python replaces it, and old ones are never freed.
std::atomic<const std::vector<mh_allocator*>*> heaps{new std::vector<mh_allocator*>};

// Gives a block, in whichever allocator, the owner that `choose` makes of its present one.
template <typename Choose>
mh_owner reassign(const void* block, Choose choose) {
  for (mh_allocator* heap : *heaps) {
    mh_owner owner = 0;
    if (mh_get_owner(heap, block, &owner) != MH_OK || owner == MH_NO_BLOCK) continue;
    const mh_owner chosen = choose(owner);
    if (chosen != owner) mh_set_owner(heap, block, chosen);
    return chosen;
  }
  return 0;
}

mh_owner owner_for(const Activity& activity) {
  SharedLedger::pass_time();
  try {
    return OwnerTable::shared().current(activity);
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

mh_owner claim_as_gradient(const void* block) {
  OwnerTable& table = OwnerTable::shared();
  return reassign(block, [&](mh_owner owner) {
    return table.role_of(owner) == Role::kActivation ? table.recast(owner, Role::kGradient) : owner;
  });
}

void end_step() {
  for (mh_allocator* heap : *heaps) mh_mark(heap, 0);
}

void* add_shared(size_t size) {
  OwnerTable& table = OwnerTable::shared();
  return SharedLedger::add(table.recast(table.current({}), Role::kShared), size);
}

constexpr OwnerSource kSource = {
    .owner_for = owner_for,
    .innermost_frame = [] { return OwnerTable::shared().innermost_frame(); },
    .claim_as_gradient = claim_as_gradient,
    .end_step = end_step,
    .add_shared = add_shared,
    .remove_shared = SharedLedger::remove};

size_t describe_for_message(void* heap, char* text) {
  try {
    return describe_holders(static_cast<mh_allocator*>(heap)).copy(text, MH_LONGEST_DESCRIPTION);
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

void watch(NativeAllocator& allocator, uintptr_t callback) {
  allocator.keep_for_ever();
  if (std::ranges::count(*heaps, allocator.get()) == 0) {
    auto* more = new std::vector(*heaps);
    more->push_back(allocator.get());
    heaps = more;
  }
  check(mh_set_owner_callbacks(allocator.get(), reinterpret_cast<mh_owner_callback>(callback),
                               describe_for_message, allocator.get()));
}

void configure(const std::vector<std::pair<py::str, Origin>>& rules,
               const std::vector<std::pair<py::object, Landmark>>& landmarks) {
  SourceLines::Rules texts;
  for (const auto& [part, origin] : rules) texts.emplace_back(to_utf8(part.ptr()), origin);
  std::unordered_map<const void*, Landmark> codes;
  for (const auto& [code, landmark] : landmarks) codes[code.inc_ref().ptr()] = landmark;
  OwnerTable::shared().configure(std::move(texts), std::move(codes));
}

void assign(uintptr_t block, const std::string& role, const py::str& module, bool unless_joined) {
  const auto name = std::ranges::find(kRoleNames, role);
  if (name == kRoleNames.end()) throw py::value_error("unknown role " + role);
  OwnerTable& table = OwnerTable::shared();
  reassign(reinterpret_cast<const void*>(block), [&](mh_owner owner) {
    if (unless_joined && joins(table.describe(owner).operator_name)) return owner;
    return table.recast(owner, static_cast<Role>(name - kRoleNames.begin()), to_utf8(module.ptr()));
  });
}

py::tuple describe(mh_owner number) {
  const Description owner = OwnerTable::shared().describe(number);
  py::list stack;
  for (const auto& line : owner.stack) {
    stack.append(py::make_tuple(line.file, line.number, line.function));
  }
  return py::make_tuple(owner.place(), py::tuple(stack), owner.module, owner.operator_name,
                        kRoleNames[static_cast<size_t>(owner.role)], owner.is_in_pass);
}

py::list holders(NativeAllocator& allocator) {
  py::list rows;
  for (const auto& [it, owner] : holders_of(allocator.get())) {
    rows.append(py::dict(
        "owner"_a = it.owner, "full_place"_a = owner.full_place(), "bytes"_a = it.now.bytes,
        "blocks"_a = it.now.blocks, "peak_bytes"_a = it.at_peak.bytes,
        "peak_blocks"_a = it.at_peak.blocks, "highest_peak_bytes"_a = it.at_highest_peak.bytes,
        "highest_peak_blocks"_a = it.at_highest_peak.blocks, "mark_bytes"_a = it.at_mark.bytes,
        "growth"_a = it.trend.bytes, "recent_growth"_a = it.recent_trend.bytes));
  }
  return rows;
}

// A place, an operator, a role, and whether it is in a pass.
using NamedOwner = std::tuple<py::str, py::str, py::str, bool>;

// The number, blocks and bytes of each owner that keeps growing. The first of `owners` is number 1.
py::list growth(NativeAllocator& allocator, const std::vector<NamedOwner>& owners) {
  const auto describe = [&](mh_owner number) {
    Description owner;
    if (number == 0 || number > owners.size()) return owner;
    const auto& [place, operator_name, role, is_in_pass] = owners[number - 1];
    owner.is_in_pass = is_in_pass;
    owner.stack.push_back({to_utf8(place.ptr()), 0, ""});
    owner.operator_name = to_utf8(operator_name.ptr());
    const auto name = std::ranges::find(kRoleNames, to_utf8(role.ptr()));
    if (name != kRoleNames.end()) owner.role = static_cast<Role>(name - kRoleNames.begin());
    owner.is_in_optimiser = owner.role == Role::kOptimiserState;
    return owner;
  };
  py::list rows;
  for (const auto& [it, owner] : holders_of(allocator.get(), describe)) {
    if (it.owner == 0) continue;
    if (it.trend.bytes) {
      rows.append(py::make_tuple(it.owner, it.trend.blocks, it.trend.bytes));
    } else if (it.recent_trend.bytes && it.now.blocks) {
      rows.append(py::make_tuple(it.owner, it.now.blocks, it.now.bytes));
    }
  }
  return rows;
}

// Whether it is a free, and its address, size, owner and nanoseconds.
using RecentEvent = std::tuple<bool, uint64_t, uint64_t, mh_owner, uint64_t>;

std::vector<RecentEvent> recent_events(NativeAllocator& allocator) {
  std::vector<RecentEvent> events;
  const auto keep = [](void* kept, const mh_event* it) {
    static_cast<std::vector<RecentEvent>*>(kept)->emplace_back(
        it->kind == MH_EVENT_FREE, it->address, it->bytes, it->owner, it->nanoseconds);
  };
  check(mh_walk_recent_events(allocator.get(), keep, &events));
  return events;
}

using LiveBlock = std::tuple<uintptr_t, uint64_t, mh_owner>;

std::vector<LiveBlock> live_blocks(NativeAllocator& allocator) {
  std::vector<LiveBlock> blocks;
  const auto keep = [](void* kept, void* address, uint64_t size, mh_owner owner) {
    static_cast<std::vector<LiveBlock>*>(kept)->emplace_back(reinterpret_cast<uintptr_t>(address),
                                                             size, owner);
  };
  check(mh_walk_blocks(allocator.get(), keep, &blocks));
  return blocks;
}

void bind(py::module_& module) {
  py::enum_<Origin>(module, "Origin")
      .value("PACKAGE", Origin::kPackage)
      .value("PLUMBING", Origin::kPlumbing);
  py::enum_<Landmark>(module, "Landmark")
      .value("MODULE_CALL", Landmark::kModuleCall)
      .value("MODULE_CONVERSION", Landmark::kModuleConversion)
      .value("PARAMETER_COPY", Landmark::kParameterCopy)
      .value("OPTIMISER_STEP", Landmark::kOptimiserStep);
  module.attr("OWNER_SOURCE") = reinterpret_cast<uintptr_t>(&kSource);
  module.def("configure_owners", configure)
      .def("watch_owners", watch)
      .def("watch_shared",
           [](NativeAllocator& ledger) {
             ledger.keep_for_ever();
             check(SharedLedger::open(ledger.get()));
           })
      .def("stop_reading_frames", [] { OwnerTable::shared().stop_reading_frames(); })
      .def("name_module",
           [](uintptr_t identity, const py::str& name) {
             OwnerTable::shared().name_module(reinterpret_cast<const void*>(identity),
                                              to_utf8(name.ptr()));
           })
      .def("assign_block", assign, "block"_a, "role"_a, "module"_a, "unless_joined"_a = false)
      .def("describe_owner", describe)
      .def("joins", [](const py::str& name) { return joins(to_utf8(name.ptr())); })
      .def("holders", holders)
      .def("growth", growth)
      .def("recent_events", recent_events)
      .def("live_blocks", live_blocks)
      .def("mark", [](NativeAllocator& allocator, uint32_t number) {
        check(mh_mark(allocator.get(), number));
      });
}

}  // namespace
}  // namespace metalheap::explain

void metalheap::bind_owners(py::module_& module) { explain::bind(module); }
