add_subdirectory(formats)

add_executable(
  embedctl
  export.cc
  format.cc
  import.cc
  inspect.cc
  interrupt.cc
  main.cc
  output_file.cc
  progress.cc
  snapshots.cc)
target_compile_definitions(embedctl PRIVATE EMBEDSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(embedctl PRIVATE embedserve::client embedserve_formats absl::flags
                                       absl::flags_parse absl::str_format)
install(TARGETS embedctl COMPONENT server)
