add_library(embedserve_storage STATIC
  backlog.cc file_system.cc framing.cc ledger.cc log.cc planes.cc records.cc segment.cc
  snapshot_reader.cc snapshot_writer.cc store.cc store_copies.cc store_snapshots.cc writer.cc)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(embedserve_storage PRIVATE checksum_avx2.cc)
  set_source_files_properties(checksum_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
embedserve_schema(embedserve_storage format.proto)
target_include_directories(embedserve_storage SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(embedserve_storage PUBLIC embedserve_tables absl::time
                      PRIVATE embedserve_kernels_cpu spdlog::spdlog)
