add_executable(embedserve_bench engine_timer.cc)
target_link_libraries(embedserve_bench PRIVATE embedserve_rpc embedserve_wire embedserve_kernels_cpu
                      spdlog::spdlog
                      "$<LINK_LIBRARY:WHOLE_ARCHIVE,embedserve_kernels_cuda>")
