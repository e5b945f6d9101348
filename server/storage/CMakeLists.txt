add_library(embedserve_storage STATIC data_dir.cc)
target_link_libraries(embedserve_storage PUBLIC absl::statusor absl::strings)
