#pragma once

#include <pybind11/pybind11.h>

namespace metalheap {

void bind_paging_bans(pybind11::module_& module);

}  // namespace metalheap
