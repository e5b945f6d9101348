#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/rpc/backend.h"
#include "server/rpc/tls.h"
#include "server/rpc/tokens.h"

namespace embedserve::server {

struct ServerOptions {
  std::string listen;  // HOST:PORT. Port 0 takes any free one.
  Tokens tokens;
  TlsFiles tls;
  int threads = 1;          // For small lookups, beside those that slower work holds.
  bool reads_wait = false;  // Whether the engine lets a read wait for others.
  absl::Duration grace = absl::Seconds(8);
  absl::Duration reply_timeout = absl::Minutes(5);  // For a caller to read a reply.
  int64_t shared_bytes = 0;                    // To share with clients on this machine, in all.
  int64_t receiving_bytes = int64_t{4} << 30;  // For messages as they arrive.
};

// Serves a backend over gRPC, with the health and reflection services.
class Server {
 public:
  // The backend must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Backend& backend,
                                                       const ServerOptions& options);

  // Refuses new calls, and gives those in flight the grace period to finish.
  virtual ~Server() = default;

  virtual int port() const = 0;
  // Tells those who watch the server's health of any change.
  virtual void UpdateHealth() = 0;
};

}  // namespace embedserve::server
