add_executable(bench_engine engine_timer.cc)
target_link_libraries(bench_engine PRIVATE embedserve_rpc embedserve_wire embedserve_kernels_cpu
                      spdlog::spdlog
                      "$<LINK_LIBRARY:WHOLE_ARCHIVE,embedserve_kernels_cuda>")

add_executable(bench_client client_timer.cc)
target_link_libraries(bench_client PRIVATE embedserve::client absl::synchronization)

add_executable(bench_echo echo_timer.cc)
target_link_libraries(bench_echo PRIVATE gRPC::grpc++ absl::statusor absl::synchronization)

add_executable(bench_touch touch_timer.cc)
target_link_libraries(bench_touch PRIVATE embedserve_kernels_cpu)

if(EMBEDSERVE_PYTHON)
  add_custom_target(bench_programs)
  add_dependencies(bench_programs bench_engine bench_client bench_echo bench_touch embedserve
                   embedctl _native)

  # The parts that need no peer, for their checks of the results.
  add_test(NAME bench COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/run.py --quick
                              --build=${PROJECT_BINARY_DIR} --devices=cpu tables wide load)
  set_tests_properties(bench PROPERTIES LABELS bench TIMEOUT 600
                       ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
