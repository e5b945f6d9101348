cmake_minimum_required(VERSION 3.25)
project(embedserve VERSION 0.1.0 LANGUAGES C CXX)

set(EMBEDSERVE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")
set(EMBEDSERVE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
option(EMBEDSERVE_TESTS "Build the tests, benchmarks and examples" ON)
option(EMBEDSERVE_WERROR "Treat compiler warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Schema.cmake)

add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(client)
add_subdirectory(server)

if(EMBEDSERVE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
