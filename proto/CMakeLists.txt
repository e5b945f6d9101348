set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

set(schemas embedserve/v1/service.proto embedserve/v1/table.proto embedserve/v1/tensor.proto)
list(TRANSFORM schemas PREPEND ${generated}/ OUTPUT_VARIABLE stems)
list(TRANSFORM stems REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE message_sources)
list(TRANSFORM stems REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE message_headers)
add_custom_command(
  OUTPUT ${message_sources} ${message_headers}
  COMMAND protobuf::protoc --cpp_out=${generated} ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${schemas})
set_source_files_properties(${message_sources} PROPERTIES COMPILE_OPTIONS -w)

# The messages and the tensor codec. No gRPC.
add_library(embedserve_proto STATIC ${message_sources} tensor.cc)
target_include_directories(embedserve_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(embedserve_proto PUBLIC protobuf::libprotobuf absl::statusor absl::strings)

# Messages to and from gRPC's buffers.
add_library(embedserve_wire STATIC wire.cc)
target_link_libraries(embedserve_wire PUBLIC embedserve_proto gRPC::grpc++)

install(TARGETS embedserve_proto embedserve_wire EXPORT embedserve COMPONENT client)
install(FILES ${message_headers} ${schemas} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/embedserve/v1
        COMPONENT client)
