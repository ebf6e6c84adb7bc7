// What a machine of some size would leave to an allocator.

#include <pybind11/pybind11.h>

#include <cstdint>
#include <map>
#include <string>

#include "allocator.h"
#include "trace.h"

void metalheap::trace::bind_capacity(pybind11::module_& module) {
  module.def("capacity_of", [](const std::string& device, uint64_t size) {
    const std::map<std::string, int32_t> kinds = {
        {"host", MH_DEVICE_HOST}, {"metal", MH_DEVICE_METAL}, {"cuda", MH_DEVICE_CUDA}};
    uint64_t capacity = 0;
    check(mh_get_capacity(kinds.at(device), size, &capacity));
    return capacity;
  });
}
