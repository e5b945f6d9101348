add_library(embedserve_batching STATIC engine.cc staging.cc)
target_link_libraries(embedserve_batching PUBLIC embedserve_storage absl::node_hash_map
                      PRIVATE spdlog::spdlog)
target_compile_definitions(embedserve_batching PUBLIC EMBEDSERVE_VERSION="${PROJECT_VERSION}")
