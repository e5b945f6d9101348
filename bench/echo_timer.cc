// The floor of a request: a long-lived gRPC stream, on completion queues, that only moves bytes.
//
// Usage: bench_echo, which prints its loopback address and serves one stream; or bench_echo
// ADDRESS, its client. A step's METHOD is the bytes to send, and its IN the bytes to get back.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "bench/driver.h"
#include "proto/status.h"
#include "server/process.h"

namespace embedserve::bench {
namespace {

constexpr size_t kMaxBytes = 64 << 20;

// Whether the queue's next operation succeeds.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

// Lends gRPC the first `bytes` of `memory`.
grpc::ByteBuffer Lend(const std::string& memory, size_t bytes) {
  const grpc::Slice slice(memory.data(), std::min(bytes, memory.size()), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

// A request begins with the size of its reply.
size_t ReplyBytes(const grpc::ByteBuffer& request) {
  std::vector<grpc::Slice> slices;
  std::string head;
  if (!request.Dump(&slices).ok()) return 0;
  for (const grpc::Slice& slice : slices) {
    head.append(slice.begin(), slice.begin() + std::min(slice.size(), sizeof(size_t)));
    if (head.size() >= sizeof(size_t)) break;
  }
  head.resize(sizeof(size_t));
  size_t bytes = 0;
  std::memcpy(&bytes, head.data(), sizeof(bytes));
  return bytes;
}

// Both ends leave with _Exit, which spares them the orderly shutdown of a stream.
[[noreturn]] void Serve() {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(kMaxBytes);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) std::_Exit(ExitCode(absl::UnavailableError("cannot listen")));
  std::cout << "127.0.0.1:" << port << '\n' << std::flush;

  const std::string memory(kMaxBytes, 'x');
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream(&context);
  service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
  while (Await(*queue)) {
    grpc::ByteBuffer request;
    stream.Read(&request, &stream);
    if (!Await(*queue)) break;
    stream.Write(Lend(memory, ReplyBytes(request)), &stream);
  }
  std::_Exit(0);
}

[[noreturn]] void Call(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_initial_metadata_corked(true);  // So that starting completes no operation.
  const auto stream = stub.PrepareCall(&context, "/Echo/Echo", &queue);
  stream->StartCall(nullptr);

  std::string memory(kMaxBytes, 'x');
  std::_Exit(ExitCode(Drive([&](const Step& step) -> absl::StatusOr<double> {
    const size_t request_bytes = std::stoul(step.method);
    const size_t reply_bytes = std::stoul(step.in);
    std::memcpy(memory.data(), &reply_bytes, sizeof(reply_bytes));
    grpc::ByteBuffer reply;
    const Stopwatch watch;
    stream->Write(Lend(memory, request_bytes), &reply);
    stream->Read(&reply, &reply);
    bool ok = true;
    for (int pending = 2; pending > 0; --pending) ok &= Await(queue);
    const double seconds = watch.Seconds();
    if (!ok || reply.Length() != reply_bytes) return absl::DataLossError("the echo is wrong");
    return seconds;
  })));
}

}  // namespace
}  // namespace embedserve::bench

int main(int argc, char** argv) {
  embedserve::server::TuneProcess(static_cast<int>(std::thread::hardware_concurrency()));
  if (argc > 1) embedserve::bench::Call(argv[1]);
  embedserve::bench::Serve();
}
