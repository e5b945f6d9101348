# Other builds have these targets only so that clang-tidy can read their sources.
if(NOT EMBEDSERVE_SANITIZE MATCHES address)
  set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_library(fuzzer OBJECT fuzzer.cc mutator.cc)
embedserve_schema(fuzzer inputs.proto)
target_link_libraries(fuzzer PUBLIC embedserve_storage)
target_link_options(fuzzer INTERFACE -fsanitize=fuzzer)

add_library(small_server STATIC small_server.cc valid_requests.cc ../server/memory_file_system.cc
                                ../server/stored_tables.cc)
target_link_libraries(small_server PUBLIC fuzzer embedserve_batching PRIVATE spdlog::spdlog
                      INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,embedserve_kernels_cuda>")
set(charge_host _ZN10embedserve7kernels3cpu10ChargeHostERNS0_6BudgetEl)
target_compile_definitions(small_server PRIVATE CHARGE_HOST="${charge_host}")
target_link_options(small_server INTERFACE LINKER:--wrap=${charge_host})

function(embedserve_fuzzer name library)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE fuzzer ${library})
endfunction()
embedserve_fuzzer(decoder embedserve_wire)
# Just these, since the whole client would double the time that the fuzzers take to build.
target_sources(decoder_fuzzer PRIVATE ../../client/buffers.cc ../../client/decoder.cc
                                      ../../client/fork_guard.cc ../../client/strided.cc)
target_include_directories(decoder_fuzzer PRIVATE ../../client/include)
embedserve_fuzzer(import embedserve_formats)
embedserve_fuzzer(log small_server)
embedserve_fuzzer(request small_server)
embedserve_fuzzer(snapshot small_server)

if(NOT EMBEDSERVE_SANITIZE MATCHES address)
  return()
endif()
# Only the parsers guide the fuzzers: counting branches in the kernels would just slow them.
foreach(target decoder_fuzzer embedserve_batching embedserve_formats embedserve_storage
               embedserve_tables)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
get_target_property(checks embedserve_proto SOURCES)
list(FILTER checks EXCLUDE REGEX generated)
list(TRANSFORM checks PREPEND ${PROJECT_SOURCE_DIR}/proto/)
set_property(SOURCE ${checks} TARGET_DIRECTORY embedserve_proto
             APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
