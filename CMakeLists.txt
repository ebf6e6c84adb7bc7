cmake_minimum_required(VERSION 3.29)

include(cmake/RequireCompilers.cmake)
include(cmake/MacTarget.cmake)
project(metalheap LANGUAGES CXX Swift)

if(CMAKE_Swift_COMPILER_VERSION VERSION_LESS 6.0)
  message(FATAL_ERROR "metalheap needs Swift 6.0 or later, and found "
                      "${CMAKE_Swift_COMPILER_VERSION}. See https://www.swift.org/install.")
endif()

option(METALHEAP_WERROR "Treat warnings as errors" OFF)
option(METALHEAP_PYTHON "Build the Python module, and not just the C library" ON)
option(METALHEAP_METAL_STAND_IN "For tests on Linux: run the Metal device on an imitation" OFF)
set(METALHEAP_PREBUILT "" CACHE STRING "A folder of compiled adapters, to go in the wheel")
set(METALHEAP_SANITIZER "" CACHE STRING "thread or address, for the Swift code")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/SwiftModule.cmake)

swift_module(HeapCore)
swift_module(Paging HeapCore)
swift_module(VirtualDevice HeapCore)
swift_module(HostDevice HeapCore)
swift_module(CUDADevice HostDevice)
target_include_directories(CUDADevice PUBLIC "${swift_sources}/CCUDADriver")

swift_library(
  metalheap Exports
  CUDADevice
  HostDevice
  Paging
  VirtualDevice
)

include(cmake/Metal.cmake)

install(TARGETS metalheap LIBRARY DESTINATION metalheap)
install(DIRECTORY cpp/include/ DESTINATION metalheap/include)
install(DIRECTORY cpp/torch/ DESTINATION metalheap/adapters)
if(METALHEAP_PREBUILT)
  install(DIRECTORY "${METALHEAP_PREBUILT}/" DESTINATION metalheap/prebuilt USE_SOURCE_PERMISSIONS)
endif()

if(METALHEAP_PYTHON)
  include(cmake/PythonModule.cmake)
endif()
