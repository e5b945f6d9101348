find_package(GTest CONFIG REQUIRED)
include(GoogleTest)
if(EMBEDSERVE_SANITIZE)  # See Toolchain.cmake.
  target_precompile_headers(GTest::gtest INTERFACE <gtest/gtest.h>)
endif()

# embedserve_test(name SOURCES ... LIBRARIES ...) builds a GoogleTest program and registers it.
function(embedserve_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Optimising test bodies takes longer than running them.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 600)
endfunction()

# embedserve_pytest(folder) registers each Python test file of the current folder.
function(embedserve_pytest folder)
  file(GLOB files CONFIGURE_DEPENDS test_*.py)
  foreach(file ${files})
    cmake_path(GET file STEM name)
    add_test(NAME ${folder}.${name} COMMAND python -m pytest -q -rs -p no:cacheprovider ${file})
    set_tests_properties(${folder}.${name} PROPERTIES LABELS ${folder} TIMEOUT 900
                         ENVIRONMENT EMBEDSERVE_BUILD=${PROJECT_BINARY_DIR})
  endforeach()
endfunction()

add_library(embedserve_test_server STATIC server_process.cc)
target_compile_definitions(embedserve_test_server PRIVATE
                           EMBEDSERVE_SERVER="$<TARGET_FILE:embedserve>")
add_dependencies(embedserve_test_server embedserve)

add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(service)
add_subdirectory(operations)
add_subdirectory(client)
add_subdirectory(cli)
add_subdirectory(fuzz)
add_subdirectory(tsan)
add_subdirectory(end_to_end)
if(EMBEDSERVE_PYTHON)
  add_subdirectory(python)
  add_subdirectory(docs)
endif()
if(EMBEDSERVE_PYTHON OR EMBEDSERVE_SANITIZE)
  add_subdirectory(cluster)
endif()
