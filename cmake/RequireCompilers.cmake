# CMake's own message for a missing compiler does not say what to install.

find_program(swift_compiler swiftc)
if(NOT swift_compiler AND NOT CMAKE_Swift_COMPILER AND NOT DEFINED ENV{SWIFTC})
  message(FATAL_ERROR "Building metalheap needs Swift 6.0 or later, and there is no swiftc on the "
                      "PATH. Install it from https://www.swift.org/install, or use a wheel.")
endif()

# Under pip, CXX is always set: by default to the compiler that built Python, which may be absent.
set(cxx_names c++ g++ clang++)
if(NOT "$ENV{CXX}" STREQUAL "")
  separate_arguments(cxx_command NATIVE_COMMAND "$ENV{CXX}")
  list(GET cxx_command 0 cxx_names)
endif()
find_program(cxx_compiler NAMES ${cxx_names} NO_CACHE)
if(NOT cxx_compiler AND NOT CMAKE_CXX_COMPILER)
  list(JOIN cxx_names " or " wanted)
  message(FATAL_ERROR "Building metalheap needs a C++20 compiler, and found no ${wanted}. "
                      "Install g++ or clang++ (on a Mac: xcode-select --install), or set CXX.")
endif()
