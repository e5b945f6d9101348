add_subdirectory(formats)

add_executable(
  embedctl
  bench/command.cc
  bench/driver.cc
  bench/report.cc
  bench/requests.cc
  bench/settings.cc
  bench/tables.cc
  cluster.cc
  cluster_report.cc
  connection.cc
  export.cc
  export_file.cc
  flags.cc
  format.cc
  import.cc
  inspect.cc
  interrupt.cc
  main.cc
  output_file.cc
  progress.cc
  quantize.cc
  snapshots.cc)
target_compile_definitions(embedctl PRIVATE EMBEDSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  embedctl PRIVATE embedserve::client embedserve_formats absl::flags absl::flags_parse
                   absl::flat_hash_map absl::random_distributions absl::str_format
                   absl::synchronization)
install(TARGETS embedctl COMPONENT server)
