# embedserve_schema(target a/b.proto ...) compiles schemas from the current folder into `target`.
function(embedserve_schema target)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  list(TRANSFORM ARGN PREPEND ${generated}/ OUTPUT_VARIABLE stems)
  list(TRANSFORM stems REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE sources)
  list(TRANSFORM stems REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc --cpp_out=${generated} -I. -I${PROJECT_SOURCE_DIR}/proto
            -I${PROJECT_SOURCE_DIR}/server/storage ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${ARGN})
  # With a target of its own, generating them does not wait for the libraries that `target` links.
  add_custom_target(${target}_schema DEPENDS ${headers})
  add_dependencies(${target} ${target}_schema)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
endfunction()
