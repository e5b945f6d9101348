find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(embedserve_rpc STATIC access.cc backend.cc call.cc health.cc local_listener.cc methods.cc
                                  open_streams.cc pollers.cc replies.cc server.cc shared_buffers.cc)
target_link_libraries(embedserve_rpc PUBLIC embedserve_batching
                      PRIVATE embedserve_wire gRPC::grpc++_reflection OpenSSL::Crypto)
embedserve_schema(embedserve_rpc grpc/health/v1/health.proto)
