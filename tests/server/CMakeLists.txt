embedserve_test(server_test
  SOURCES access_test.cc balance_test.cc batcher_test.cc crash_test.cc directory_test.cc host_test.cc
          layout_test.cc memory_file_system.cc store_test.cc stored_tables.cc table_count_test.cc
  LIBRARIES embedserve_cluster embedserve_kernels_cpu spdlog::spdlog
            "$<LINK_LIBRARY:WHOLE_ARCHIVE,embedserve_kernels_cuda_simulated>")
