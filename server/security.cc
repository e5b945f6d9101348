#include "server/security.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "proto/status.h"
#include "server/cluster/cluster.h"
#include "server/rpc/access.h"

ABSL_FLAG(std::string, token, "", "Secret. An admin token, which a cluster's servers also use.");
ABSL_FLAG(std::string, admin_tokens, "", "Secret. More admin tokens, with commas between them.");
ABSL_FLAG(std::string, write_tokens, "", "Secret. Tokens that may read, write and create tables.");
ABSL_FLAG(std::string, read_tokens, "", "Secret. Tokens that may only read.");
ABSL_FLAG(bool, insecure, false, "Serve without a token on an address that is not loopback.");
ABSL_FLAG(std::string, tls_cert, "", "Turns TLS on: a PEM file with the certificate chain.");
ABSL_FLAG(std::string, tls_key, "", "A PEM file with its key.");
ABSL_FLAG(std::string, tls_client_ca, "",
          "Makes TLS mutual: a PEM file with the authorities that sign callers' certificates.");
ABSL_FLAG(std::string, tls_ca, "",
          "The authorities that sign other servers' certificates. The default is --tls_client_ca, "
          "or else the system's.");
ABSL_FLAG(std::string, metrics_listen, "", "HOST:PORT to serve Prometheus metrics on.");
ABSL_FLAG(std::string, metrics_password, "", "Secret. What a scraper must give, by basic auth.");
ABSL_FLAG(bool, metrics_open, false,
          "Serve metrics without a password on an address that is not loopback.");

namespace embedserve::server {
namespace {

std::string Stripped(const absl::Flag<std::string>& flag) {
  return std::string(absl::StripAsciiWhitespace(absl::GetFlag(flag)));
}

absl::StatusOr<Tokens> ReadTokens() {
  Tokens tokens;
  if (const std::string token = Stripped(FLAGS_token); !token.empty()) {
    RETURN_IF_ERROR(Prefixed(tokens.Add(Role::kAdmin, token), "--token: "));
  }
  for (const auto& [role, flag] :
       {std::pair(Role::kAdmin, &FLAGS_admin_tokens), std::pair(Role::kWrite, &FLAGS_write_tokens),
        std::pair(Role::kRead, &FLAGS_read_tokens)}) {
    const std::string list = absl::GetFlag(*flag);
    for (const absl::string_view token :
         absl::StrSplit(list, absl::ByAnyChar(",\n"), absl::SkipWhitespace())) {
      RETURN_IF_ERROR(Prefixed(tokens.Add(role, absl::StripAsciiWhitespace(token)), "--",
                               NameOf(role), "_tokens: "));
    }
  }
  return tokens;
}

absl::Status ReadTls(TlsFiles& tls, ClientOptions& peers) {
  tls = {absl::GetFlag(FLAGS_tls_cert), absl::GetFlag(FLAGS_tls_key),
         absl::GetFlag(FLAGS_tls_client_ca)};
  const std::string ca = absl::GetFlag(FLAGS_tls_ca);
  if (tls.certificate.empty() && tls.key.empty() && tls.ca.empty() && ca.empty()) {
    return absl::OkStatus();
  }
  if (tls.certificate.empty() || tls.key.empty()) {
    return Invalid("TLS needs both --tls_cert and --tls_key");
  }
  RETURN_IF_ERROR(Prefixed(Check({tls.certificate, tls.key}), "--tls_cert and --tls_key: "));
  RETURN_IF_ERROR(Prefixed(Check({.ca = tls.ca}), "--tls_client_ca: "));
  RETURN_IF_ERROR(Prefixed(Check({.ca = ca}), "--tls_ca: "));
  if (WantsCluster())
    peers.credentials = ToCall({tls.certificate, tls.key, ca.empty() ? tls.ca : ca});
  return absl::OkStatus();
}

// A token is not asked for, since it would travel in the clear.
absl::Status CheckMetrics(const std::string& listen, const std::string& password) {
  if (listen.empty()) return absl::OkStatus();
  const absl::StatusOr<bool> loopback = IsLoopback(listen);
  RETURN_IF_ERROR(Prefixed(loopback.status(), "--metrics_listen: "));
  if (*loopback || !password.empty() || absl::GetFlag(FLAGS_metrics_open)) return absl::OkStatus();
  return Invalid(
      "--metrics_listen is not a loopback address, and metrics name every table: set "
      "EMBEDSERVE_METRICS_PASSWORD, or pass --metrics_open");
}

}  // namespace

absl::StatusOr<Security> ReadSecurity(const std::string& listen) {
  Security security;
  security.metrics_listen = absl::GetFlag(FLAGS_metrics_listen);
  security.metrics_password = Stripped(FLAGS_metrics_password);
  RETURN_IF_ERROR(CheckMetrics(security.metrics_listen, security.metrics_password));
  RETURN_IF_ERROR(ReadTls(security.tls, security.peers));
  ASSIGN_OR_RETURN(security.tokens, ReadTokens());
  security.peers.token = security.tokens.admin();

  ASSIGN_OR_RETURN(const bool loopback, IsLoopback(listen));
  const bool open = security.tokens.empty() && (loopback || absl::GetFlag(FLAGS_insecure));
  if (open && !loopback) {
    spdlog::warn("--insecure: whoever can reach the port can read and change every table");
  } else if (open) {
    spdlog::info("there is no token, so any program on this machine may call");
  }
  security.lacks_admin = !open && security.peers.token.empty();
  return security;
}

absl::Status AddStoredToken(const std::filesystem::path& data_dir, Tokens& tokens) {
  const std::filesystem::path file = data_dir / "token";
  spdlog::info("callers need the token in {}", file.string());
  ASSIGN_OR_RETURN(const std::string token, LoadOrMakeToken(file));
  return Prefixed(tokens.Add(Role::kAdmin, token), file.string(), ": ");
}

}  // namespace embedserve::server
