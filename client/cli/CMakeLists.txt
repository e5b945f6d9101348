add_executable(embedctl format.cc inspect.cc main.cc)
target_compile_definitions(embedctl PRIVATE EMBEDSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(embedctl PRIVATE embedserve::client absl::flags absl::flags_parse
                                       absl::str_format)
install(TARGETS embedctl COMPONENT server)
