// What a server serves: one engine, or its part of a cluster.
#pragma once

#include <google/protobuf/descriptor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/batching/engine.h"
#include "server/rpc/call.h"
#include "server/rpc/open_streams.h"
#include "server/rpc/shared_buffers.h"

namespace embedserve::server {

struct Service {
  const google::protobuf::ServiceDescriptor* schema;
  std::map<std::string, Method> methods;  // By their names in the schema.
};

// The parts of the gRPC server that methods use.
struct Wiring {
  OpenStreams& streams;
  const SharedBuffers& shared;
  std::string local_socket;
};

// Tables that a server holds.
struct Holding {
  std::shared_ptr<const Engine> engine;
  int cell = -1;     // In a cluster, like the rest.
  std::string role;  // As in DescribeClusterResponse.
  absl::Duration lag;
};

// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::vector<Service> Services(const Wiring& wiring) = 0;
  virtual const Shards& shards() const = 0;
  // The most threads that its methods can hold up at once.
  virtual int lanes() const = 0;
  virtual std::vector<Holding> Holdings() const = 0;

  // Comes once the server listens on `address`.
  virtual absl::Status Begin(const std::string& /*address*/) { return absl::OkStatus(); }
  // As the RPC does.
  virtual absl::Status CreateTable(const v1::Table& table) = 0;

  // As Engine::Health.
  virtual absl::Status Health() const = 0;
  // What the health service says.
  virtual bool serving() const = 0;

  // Comes while the server still listens. Slow work gives up at `deadline`.
  virtual void Drain(absl::Time deadline) = 0;
  // Makes every write durable, after the server has stopped.
  virtual absl::Status Close() = 0;
};

// For a server that runs alone.
std::unique_ptr<Backend> Standalone(std::unique_ptr<Engine> engine);

}  // namespace embedserve::server
