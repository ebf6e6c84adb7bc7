# Each folder of swift/Sources is one module. They all end up in one shared library.

set(swift_sources "${PROJECT_SOURCE_DIR}/swift/Sources")
set(CMAKE_Swift_LANGUAGE_VERSION 6)
set(CMAKE_Swift_COMPILATION_MODE wholemodule)

function(configure_swift_target target module)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${swift_sources}/${module}/*.swift")
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES Swift_MODULE_NAME ${module})
  target_include_directories(${target} PUBLIC "${swift_sources}/CSystem"
                                              "${swift_sources}/CMetalheap")
  target_link_libraries(${target} PUBLIC ${ARGN})
  # Inlining across modules keeps the small block path inside the exported functions.
  target_compile_options(
    ${target} PRIVATE -cross-module-optimization
                      "SHELL:-Xfrontend -disable-implicit-concurrency-module-import"
                      "SHELL:-Xfrontend -disable-implicit-string-processing-module-import")
  # The allocator's lock already gives exclusive access. But without the checks, Swift 6.0 runs the
  # deinit of a class's noncopyable property each time that the property is changed.
  if(CMAKE_Swift_COMPILER_VERSION VERSION_GREATER_EQUAL 6.3)
    target_compile_options(${target} PRIVATE -enforce-exclusivity=unchecked)
  endif()
  if(NOT APPLE)
    target_compile_options(${target} PRIVATE -static-stdlib)
  endif()
  if(METALHEAP_WERROR)
    target_compile_options(${target} PRIVATE -warnings-as-errors)
  endif()
  if(METALHEAP_SANITIZER)
    target_compile_options(${target} PRIVATE -g -sanitize=${METALHEAP_SANITIZER})
  endif()
endfunction()

# swift_module(Name Dependency...)
function(swift_module name)
  add_library(${name} STATIC)
  configure_swift_target(${name} ${name} ${ARGN})
  # swiftc adds to an existing archive, which would keep the objects of deleted files.
  add_custom_command(TARGET ${name} PRE_LINK COMMAND ${CMAKE_COMMAND} -E rm -f $<TARGET_FILE:${name}>)
endfunction()

# swift_library(target Module Dependency...): a shared library that exports only the C interface,
# and that is never unloaded, because its background thread and fork handlers outlive any caller.
function(swift_library target module)
  add_library(${target} SHARED)
  configure_swift_target(${target} ${module} ${ARGN})
  if(APPLE)
    target_link_options(${target} PRIVATE "SHELL:-Xlinker -exported_symbol -Xlinker _mh_*")
  else()
    target_link_options(
      ${target} PRIVATE -static-stdlib
      "SHELL:-Xlinker --version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
      "SHELL:-Xlinker --gc-sections" "SHELL:-Xlinker -z -Xlinker nodelete")
    add_library(${target}_reserve OBJECT "${PROJECT_SOURCE_DIR}/cpp/core/reserve.cpp")
    target_compile_options(${target}_reserve PRIVATE -fno-exceptions)
    target_link_libraries(${target} PRIVATE ${target}_reserve)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE Swift)
    foreach(function malloc calloc realloc posix_memalign free malloc_usable_size
                     _Znwm _ZnwmSt11align_val_t _ZdlPvm _ZdlPvmSt11align_val_t
                     _ZdlPv _ZdlPvSt11align_val_t)
      target_link_options(${target} PRIVATE "SHELL:-Xlinker --wrap=${function}")
    endforeach()
  endif()
endfunction()
