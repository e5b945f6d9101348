add_library(embedserve_kernels_cpu STATIC
  cpu_device.cc cpu_rows.cc grouping.cc growing_memory.cc host.cc lookup.cc merge.cc sampling.cc
  thread_pool.cc update.cc write.cc)
target_link_libraries(embedserve_kernels_cpu PUBLIC embedserve_kernels PRIVATE hwy::hwy
                      Threads::Threads)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")  # Or a prefetch for writing is one for reading.
  target_compile_options(embedserve_kernels_cpu PRIVATE -mprfchw)
endif()
