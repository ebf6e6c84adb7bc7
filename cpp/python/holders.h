// An allocator's holders, with what each number means and whether it keeps growing.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "owner_table.h"

namespace metalheap::explain {

struct Holder {
  // Its two trends are steady unless they are worth reporting.
  mh_holder counts;
  Description owner;
};

std::vector<Holder> holders_of(mh_allocator* heap);

// For numbers that are not this process's own, such as a trace's.
using Describe = std::function<Description(mh_owner)>;
std::vector<Holder> holders_of(mh_allocator* heap, const Describe& describe);

// Whether an operator makes a larger tensor that holds its inputs.
bool joins(std::string_view operator_name);

// Lines for an error or a warning: what keeps growing, and then the largest holders.
std::string describe_holders(mh_allocator* heap);

}  // namespace metalheap::explain
