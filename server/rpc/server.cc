#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "proto/status.h"
#include "server/rpc/access.h"
#include "server/rpc/health.h"
#include "server/rpc/local_listener.h"
#include "server/rpc/pollers.h"
#include "server/storage/shutdown.h"

namespace embedserve::server {
namespace {

// More wait in the client, which bounds what one connection can make the server hold.
constexpr int kMaxCallsPerConnection = 1024;

struct Door {
  Method serve;
  Role least;
  metrics::Method* counted;  // Null in a service that is open to all.
  const google::protobuf::Descriptor* request_type;
};

// Registers a schema's methods as generated code would, but each as a stream of raw buffers.
class RawService final : public grpc::Service {
 public:
  RawService(const google::protobuf::ServiceDescriptor& schema,
             const std::map<std::string, Method>& methods, bool open = false) {
    for (int i = 0; i < schema.method_count(); ++i) {
      const std::string name(schema.method(i)->name());
      doors_.push_back({methods.at(name), LeastRole(name),
                        open ? nullptr : &metrics::Method::Named(name),
                        schema.method(i)->input_type()});
      paths_.push_back(absl::StrCat("/", schema.full_name(), "/", name));
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(i);
    }
  }

  const std::vector<Door>& doors() const { return doors_; }

  using grpc::Service::RequestAsyncBidiStreaming;

 private:
  std::vector<Door> doors_;
  std::deque<std::string> paths_;
};

// Null if there is to be no shared memory. Every client can do without.
std::unique_ptr<LocalListener> ListenIfPossible(SharedBuffers& buffers, const Tokens& tokens) {
  if (buffers.budget() == 0) return nullptr;
  absl::StatusOr<std::unique_ptr<LocalListener>> listener = LocalListener::Start(buffers, tokens);
  if (listener.ok()) return *std::move(listener);
  spdlog::warn("no shared memory: {}", std::string(listener.status().message()));
  return nullptr;
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Backend& backend, ServerOptions options)
      : backend_(backend),
        options_(std::move(options)),
        outbox_(backend.shards().request_budget(), options_.reply_timeout),
        shared_(backend.shards().host(), options_.shared_bytes),
        local_(ListenIfPossible(shared_, options_.tokens)) {
    for (const auto& [schema, methods] :
         backend.Services({streams_, shared_, local_ != nullptr ? local_->name() : ""})) {
      services_.emplace_back(*schema, methods);
    }
    services_.emplace_back(Health::Schema(), health_.Methods(), /*open=*/true);
  }

  absl::Status Start(int threads) {
    grpc_init();  // Never undone: gRPC's own clean-up can take ten seconds.
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(options_.listen, ToServe(options_.tls), &port_);
    // Otherwise a second server would share the port, and clients would see two sets of tables.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kKeepaliveMillis / 2);
    // So that a client whose machine has died does not hold an import or a scan for ever.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 3 * kKeepaliveMillis);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3 * kKeepaliveMillis);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
    // Inflating comes before any limit, and needs no token. Tensors hardly shrink anyway.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetMaxReceiveMessageSize(
        static_cast<int>(std::min<int64_t>(kMaxMessageBytes, options_.receiving_bytes * 3 / 4)));
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(options_.receiving_bytes));
    for (RawService& service : services_) builder.RegisterService(&service);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return CannotListen(options_.listen);
    for (int i = 0; i < threads; ++i) {
      for (RawService& service : services_) {
        for (int method = 0; method < std::ssize(service.doors()); ++method) {
          AcceptNext(service, method);
          ++accepting_;
        }
      }
    }
    pollers_.emplace(*queue_, threads, options_.reads_wait ? threads : options_.threads);
    return absl::OkStatus();
  }

  ~GrpcServer() override {
    if (server_ != nullptr) {
      health_.Shutdown();
      draining_ = true;
      streams_.Drain();
      AwaitCalls(accepting_, options_.grace);
      // By itself this would wait for idle clients to hang up, which they need never do.
      server_->Shutdown(absl::ToChronoTime(absl::Now() + absl::Milliseconds(50)));
    }
    AwaitCalls(0,
               absl::InfiniteDuration());  // None may start anything on a queue that is shut down.
    queue_->Shutdown();
    // If the server never started, nothing else drains the queue.
    if (!pollers_) pollers_.emplace(*queue_, 1, 1);
  }

  int port() const override { return port_; }
  void UpdateHealth() override { health_.Update(); }

 private:
  void CountCalls(int change) {
    const absl::MutexLock lock(&mutex_);
    calls_ += change;
  }

  void AwaitCalls(int64_t most, absl::Duration timeout) {
    const auto few_enough = [&] { return calls_ <= most; };
    const absl::MutexLock lock(&mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&few_enough), timeout);
  }

  void AcceptNext(RawService& service, int method) {
    CountCalls(1);
    const CallHandle handle(new Call, [this](Call* call) {
      delete call;
      CountCalls(-1);
    });
    const auto request = [&](grpc::ServerContext* context, Call::Stream* stream, void* tag) {
      service.RequestAsyncBidiStreaming(method, context, stream, queue_.get(), queue_.get(), tag);
    };
    handle->Accept(request, [this, &service, method, &call = *handle](bool arrived) {
      if (!arrived) return;
      AcceptNext(service, method);
      const Door& door = service.doors()[method];
      const absl::Status admitted = Admit(door, call);
      if (!admitted.ok()) return call.Finish(admitted);
      door.serve(call.shared_from_this());
    });
  }

  absl::Status Admit(const Door& door, Call& call) {
    if (door.counted == nullptr) return absl::OkStatus();
    // Only reads have large replies. What servers send each other must not give way to those.
    call.Follow({door.counted, door.least == Role::kRead ? &outbox_ : nullptr,
                 backend_.shards().request_budget().get(), door.request_type});
    if (draining_) return ShuttingDown();
    const std::optional<Role> role = options_.tokens.RoleOf(call.Header("authorization"));
    if (!role) {
      return absl::UnauthenticatedError(
          "this server needs the header \"authorization: Bearer TOKEN\" with its token");
    }
    call.role = *role;
    RETURN_IF_ERROR(call.ReadTimeout());
    return call.Require(door.least);
  }

  const Backend& backend_;
  const ServerOptions options_;
  Outbox outbox_;
  SharedBuffers shared_;
  const std::unique_ptr<LocalListener> local_;
  OpenStreams streams_;
  Health health_{"embedserve.v1.EmbeddingService", [this] { return backend_.serving(); }};
  absl::Mutex mutex_;
  int calls_ = 0;      // Guarded by mutex_. Includes those that wait for a client.
  int accepting_ = 0;  // How many those are.
  std::atomic<bool> draining_ = false;
  std::deque<RawService> services_;
  int port_ = 0;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<Pollers> pollers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Backend& backend,
                                                      const ServerOptions& options) {
  auto server = std::make_unique<GrpcServer>(backend, options);
  RETURN_IF_ERROR(server->Start(backend.lanes() + options.threads));
  return server;
}

}  // namespace embedserve::server
