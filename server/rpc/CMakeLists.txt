find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)

add_library(embedserve_rpc STATIC access.cc answer.cc backend.cc call.cc health.cc local_listener.cc
                                  methods.cc open_streams.cc outbox.cc parse_cost.cc pollers.cc replies.cc
                                  server.cc shared_buffers.cc tls.cc tokens.cc)
target_link_libraries(embedserve_rpc PUBLIC embedserve_batching
                      PRIVATE embedserve_wire gRPC::grpc++_reflection OpenSSL::SSL spdlog::spdlog)
embedserve_schema(embedserve_rpc grpc/health/v1/health.proto)
