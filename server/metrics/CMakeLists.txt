add_library(embedserve_metrics STATIC metrics.cc)
target_link_libraries(embedserve_metrics PUBLIC absl::flat_hash_map absl::status absl::time
                      PRIVATE absl::synchronization prometheus-cpp::core)
