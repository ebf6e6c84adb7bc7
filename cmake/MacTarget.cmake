# What swiftc must be told on a Mac, before project() first runs it.

# CMake 4 names no SDK, and swiftc, unlike clang, does not always find one.
if(CMAKE_HOST_APPLE AND NOT CMAKE_OSX_SYSROOT AND "$ENV{SDKROOT}" STREQUAL "")
  execute_process(COMMAND xcrun --sdk macosx --show-sdk-path OUTPUT_VARIABLE sdk
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT IS_DIRECTORY "${sdk}")
    message(FATAL_ERROR "Building metalheap needs the macOS SDK, and xcrun found none. "
                        "Run xcode-select --install, or set SDKROOT.")
  endif()
  set(CMAKE_OSX_SYSROOT "${sdk}")
endif()

# swiftc ignores CMake's deployment target, and would build for this Mac's own version of macOS.
if(CMAKE_HOST_APPLE AND NOT CMAKE_Swift_COMPILER_TARGET)
  if(NOT CMAKE_OSX_DEPLOYMENT_TARGET)
    set(oldest "$ENV{MACOSX_DEPLOYMENT_TARGET}")
    if(NOT oldest)
      set(oldest 14.0)
    endif()
    set(CMAKE_OSX_DEPLOYMENT_TARGET "${oldest}" CACHE STRING "The oldest macOS to run on" FORCE)
  endif()
  set(architecture "${CMAKE_OSX_ARCHITECTURES}")
  if(NOT architecture)
    cmake_host_system_information(RESULT architecture QUERY OS_PLATFORM)
  endif()
  set(CMAKE_Swift_COMPILER_TARGET "${architecture}-apple-macosx${CMAKE_OSX_DEPLOYMENT_TARGET}")
endif()
