add_subdirectory(metrics)
add_subdirectory(tables)
add_subdirectory(storage)
add_subdirectory(batching)
add_subdirectory(rpc)
add_subdirectory(cluster)

add_library(embedserve_main OBJECT config.cc config_file.cc exporter.cc flags.cc logging.cc main.cc
                                   restart.cc security.cc)
target_link_libraries(embedserve_main PUBLIC embedserve_cluster embedserve_kernels_cpu
                      absl::flags absl::flags_parse prometheus-cpp::pull spdlog::spdlog
                      $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
                      $<TARGET_NAME_IF_EXISTS:absl::log_initialize>
                      $<TARGET_NAME_IF_EXISTS:absl::log_sink_registry>)

# The server on a given GPU back end, which nothing links before the tables ask for it.
function(embedserve_server name gpu_back_end)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE embedserve_main
                        "$<LINK_LIBRARY:WHOLE_ARCHIVE,${gpu_back_end}>")
endfunction()

embedserve_server(embedserve embedserve_kernels_cuda)
install(TARGETS embedserve COMPONENT server)
