# The messages, and what both ends do with them. No gRPC.
add_library(embedserve_proto STATIC checks.cc jagged.cc numbering.cc placement.cc sampling.cc
                                    tensor.cc values.cc)
embedserve_schema(embedserve_proto embedserve/v1/cell.proto embedserve/v1/cluster.proto
                  embedserve/v1/service.proto embedserve/v1/table.proto embedserve/v1/tensor.proto)
target_include_directories(embedserve_proto SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(embedserve_proto PUBLIC protobuf::libprotobuf absl::hash absl::statusor absl::strings
                      PRIVATE absl::random_random)

# Messages to and from gRPC's buffers, and the local socket.
add_library(embedserve_wire STATIC local_socket.cc wire.cc)
target_link_libraries(embedserve_wire PUBLIC embedserve_proto gRPC::grpc++)

# The schema for programs that load it at run time.
add_custom_command(
  TARGET embedserve_proto POST_BUILD
  COMMAND protobuf::protoc --include_imports -o${PROJECT_BINARY_DIR}/embedserve.binpb
          embedserve/v1/cell.proto embedserve/v1/cluster.proto embedserve/v1/service.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

install(TARGETS embedserve_proto embedserve_wire EXPORT embedserve COMPONENT client)
install(DIRECTORY embedserve ${CMAKE_CURRENT_BINARY_DIR}/generated/embedserve TYPE INCLUDE
        COMPONENT client FILES_MATCHING PATTERN *.proto PATTERN *.pb.h)
