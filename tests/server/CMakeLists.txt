embedserve_test(server_test
  SOURCES access_test.cc batcher_test.cc host_test.cc layout_test.cc
  LIBRARIES embedserve_rpc embedserve_kernels_cpu)
