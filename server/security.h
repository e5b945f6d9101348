// The settings that say who may call a server, and how it calls others.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "client/include/embedserve/options.h"
#include "server/rpc/tls.h"
#include "server/rpc/tokens.h"

namespace embedserve::server {

struct Security {
  Tokens tokens;
  bool lacks_admin = false;  // The server is not open, and yet no admin token was given.
  TlsFiles tls;
  ClientOptions peers;         // For calls to the other servers of a cluster.
  std::string metrics_listen;  // Empty if there are to be none.
  std::string metrics_password;
};

// Checks the flags and their files, for a server on `listen`.
absl::StatusOr<Security> ReadSecurity(const std::string& listen);

// Adds the admin token that is kept in `data_dir`, making it the first time.
absl::Status AddStoredToken(const std::filesystem::path& data_dir, Tokens& tokens);

}  // namespace embedserve::server
