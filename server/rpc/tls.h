#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace embedserve::server {

// Paths of PEM files, for one end of a connection. Each may be empty.
struct TlsFiles {
  std::string certificate;  // The chain that it shows.
  std::string key;
  std::string ca;  // The authorities that sign the other end's.
};

// gRPC would start with files that it cannot use, and then fail every handshake.
absl::Status Check(const TlsFiles& files);

// With these two, new connections use the files as they were a second or so ago.

// With no certificate there is no TLS, and with no `ca` callers need show none.
std::shared_ptr<grpc::ServerCredentials> ToServe(const TlsFiles& files);
// With no `ca` it trusts the system's.
std::shared_ptr<grpc::ChannelCredentials> ToCall(const TlsFiles& files);

}  // namespace embedserve::server
