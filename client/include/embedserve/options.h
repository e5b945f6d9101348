// Settings for a client and for one call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace grpc {
class ChannelCredentials;
}

namespace embedserve {

struct ClientOptions {
  // Sent as a bearer token, unless empty.
  std::string token;
  // Turns TLS on. PEM certificates to trust, or empty for the system's.
  std::optional<std::string> tls_roots;
  // For a server that asks who is calling: a PEM certificate chain, and its key.
  std::string tls_certificate;
  std::string tls_key;
  // If set, it takes the place of those three, as for certificates that are renewed.
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  // For calls that set none.
  absl::Duration timeout = absl::Minutes(5);
  // How long a call keeps trying after it has lost the server, within its timeout.
  absl::Duration retry_for = absl::Minutes(1);
  // A write with no answer after this long is sent again, and then given twice as long.
  absl::Duration resend_after = absl::Seconds(30);
  // A lookup or push that moves more than this travels in pieces of about this size (in a cluster,
  // 32 times that),
  int64_t piece_bytes = int64_t{1} << 20;
  // this many at a time, each on a connection of its own.
  int parallel_pieces = 4;
  // Upsert, Erase and SetSamplingWeights are atomic up to this size, and go in chunks beyond it.
  int64_t chunk_bytes = int64_t{256} << 20;
  // With a server of the same user on this machine, large lookups and pushes go through shared
  // memory instead of the socket, whenever it can be had.
  bool shared_memory = true;
  // In a cluster, ask the servers that have the rows. Turn it off if only the given address can be
  // reached, as through a forwarded port: that server then passes the calls on.
  bool direct = true;
};

struct CallOptions {
  // For the whole call, or for each message of a scan or an import.
  std::optional<absl::Duration> timeout;
  // Asked every 20 ms while the call waits, on the thread that runs it. True cancels the call.
  std::function<bool()> interrupted;
};

}  // namespace embedserve
