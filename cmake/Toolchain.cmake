# Compiler settings for every target. Sets EMBEDSERVE_HAS_CUDA.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include_directories(${PROJECT_SOURCE_DIR})

# Both back ends must give the same bits, so no compiler may fuse a multiply and an add by itself.
# The other two math flags change no result: they let loops with sqrt and comparisons vectorise.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffp-contract=off,-Wall>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${EMBEDSERVE_WERROR})

if(EMBEDSERVE_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${EMBEDSERVE_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${EMBEDSERVE_SANITIZE})
  # Or recent Abseil lays its containers out otherwise than in its own, unsanitized library.
  add_compile_definitions(NDEBUG_SANITIZER)
  # Parsing these is half the time that a source takes. Clang would refuse them for a source that has
  # options of its own. Warnings are left to the other builds.
  add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-validate-pch>" -w)
  cmake_language(DEFER CALL target_precompile_headers embedserve_proto INTERFACE
    <absl/container/flat_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
    <absl/strings/str_format.h> <absl/synchronization/mutex.h> <embedserve/v1/service.pb.h>
    <filesystem> <span> <thread>)
  cmake_language(DEFER CALL target_precompile_headers gRPC::grpc++ INTERFACE <grpcpp/grpcpp.h>)
  cmake_language(DEFER CALL target_precompile_headers spdlog::spdlog INTERFACE <spdlog/spdlog.h>)
endif()

set(EMBEDSERVE_HAS_CUDA OFF)
if(EMBEDSERVE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
      set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    endif()
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    enable_language(CUDA)
    if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's CMake does not know nvcc's flag.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
    set(EMBEDSERVE_HAS_CUDA ON)
  elseif(NOT EMBEDSERVE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "EMBEDSERVE_CUDA is ${EMBEDSERVE_CUDA}, but nvcc was not found")
  endif()
endif()
if(EMBEDSERVE_HAS_CUDA)
  message(STATUS "embedserve: building with CUDA ${CMAKE_CUDA_COMPILER_VERSION}")
else()
  message(STATUS "embedserve: building without CUDA")
endif()
