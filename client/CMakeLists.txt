add_library(
  embedserve_client STATIC
  buffers.cc
  client.cc
  client_state.cc
  cluster/cluster.cc
  cluster/courier.cc
  cluster/errand.cc
  cluster/lookup.cc
  cluster/merged_sample.cc
  cluster/portions.cc
  cluster/push.cc
  cluster/router.cc
  cluster/row_writes.cc
  cluster/sample.cc
  cluster/scan.cc
  cluster/write.cc
  cluster_calls.cc
  deadline.cc
  decoder.cc
  distinct.cc
  encoder.cc
  fork_guard.cc
  link.cc
  lookup.cc
  push.cc
  relocate.cc
  row_calls.cc
  shared_buffer.cc
  shared_pool.cc
  split.cc
  storage_calls.cc
  strided.cc
  task.cc
  tensor_writer.cc
  throttle.cc
  transport.cc
  workers.cc)
add_library(embedserve::client ALIAS embedserve_client)
set_target_properties(embedserve_client PROPERTIES EXPORT_NAME client)
target_compile_features(embedserve_client PUBLIC cxx_std_20)
target_include_directories(
  embedserve_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(embedserve_client SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_link_libraries(
  embedserve_client
  PUBLIC embedserve_proto absl::statusor absl::time
  PRIVATE embedserve_wire absl::flat_hash_map absl::random_random absl::synchronization
          Threads::Threads)

install(TARGETS embedserve_client EXPORT embedserve COMPONENT client)
install(DIRECTORY include/embedserve TYPE INCLUDE COMPONENT client)
include(${PROJECT_SOURCE_DIR}/cmake/Package.cmake)

add_subdirectory(cli)
