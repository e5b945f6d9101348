#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace grpc {
class ServerCredentials;
}

namespace embedserve::server {

// Paths of PEM files.
struct TlsFiles {
  std::string certificate;  // The chain. Empty turns TLS off.
  std::string key;
  std::string client_ca;  // If set, callers must show a certificate that it has signed.
};

// gRPC would start with files that it cannot use, and then fail every handshake.
absl::Status CheckKeyPair(const std::string& certificate, const std::string& key);
absl::Status CheckAuthorities(const std::string& file);

// New connections use the files as they were a second or so ago.
std::shared_ptr<grpc::ServerCredentials> Credentials(const TlsFiles& files);

}  // namespace embedserve::server
