find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS "${Python_SITELIB}"
          PATH_SUFFIXES tvm_ffi/include NO_CACHE REQUIRED)

file(GLOB python_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/python/*.cpp"
     "${PROJECT_SOURCE_DIR}/cpp/torch/patches/*.cpp")
pybind11_add_module(_native NO_EXTRAS ${python_sources})
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}/cpp/include")
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS} ${DLPACK_INCLUDE_DIR})
target_compile_options(_native PRIVATE -Wall -Wextra $<$<BOOL:${METALHEAP_WERROR}>:-Werror>)

# Each file would spend most of its time on pybind11's headers. One reads Python's private ones.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties("${PROJECT_SOURCE_DIR}/cpp/python/python_frames.cpp"
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# By its file and not as a target, or CMake would link this module with Swift as well.
add_dependencies(_native metalheap)
target_link_libraries(_native PRIVATE $<TARGET_FILE:metalheap>)
set_target_properties(_native PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

# Hidden visibility alone would still export the standard library's templates.
if(NOT APPLE)
  target_link_options(_native PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map")
endif()

install(TARGETS _native LIBRARY DESTINATION metalheap)
