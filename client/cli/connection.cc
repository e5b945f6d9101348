#include "client/cli/connection.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/flags.h"
#include "proto/status.h"

ABSL_FLAG(std::string, server, "127.0.0.1:50051",
          "The server's address, as HOST:PORT; or those of several of a cluster, with commas");
ABSL_FLAG(
    absl::Duration, timeout, absl::Seconds(10),
    "How long to wait for each answer, other than to import, quantize or a change of snapshots");
ABSL_FLAG(bool, shared_memory, true,
          "Pass large tensors in shared memory, to a server on this machine");
ABSL_FLAG(
    bool, direct, true,
    "In a cluster, ask the servers that have the rows. --nodirect sends all through --server");
ABSL_FLAG(bool, tls, false, "Use TLS. Each of the --tls_ flags implies it");
ABSL_FLAG(std::string, tls_ca, "", "A PEM file of certificates to trust, in place of the system's");
ABSL_FLAG(std::string, tls_cert, "", "A PEM certificate chain, for a server that asks for one");
ABSL_FLAG(std::string, tls_key, "", "The PEM private key of --tls_cert");

namespace embedserve::cli {
namespace {

bool UsesTls() { return FlagIsGiven("tls") || FlagIsGiven("tls_ca") || FlagIsGiven("tls_cert"); }

// The file that `flag` names, if any. gRPC would take an empty one as "trust the system's".
absl::StatusOr<std::string> ReadPem(const absl::Flag<std::string>& flag, const char* kind) {
  const std::string path = absl::GetFlag(flag);
  if (path.empty()) return path;
  const std::string name =
      absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name(), "=", path);
  const std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, name);
  std::ostringstream text;
  text << file.rdbuf();
  if (!absl::StrContains(text.str(), absl::StrCat(kind, "-----"))) {
    return Invalid(name, ": it has no ", kind, " in PEM format");
  }
  if (absl::StrContains(text.str(), "ENCRYPTED PRIVATE KEY") ||
      absl::StrContains(text.str(), "Proc-Type: 4,ENCRYPTED")) {
    return Invalid(name, ": it needs a passphrase; give a key that has none");
  }
  return text.str();
}

}  // namespace

absl::StatusOr<std::function<Client()>> ReadConnection() {
  const char* token = std::getenv("EMBEDSERVE_TOKEN");
  ClientOptions options = {
      .token = std::string(absl::StripAsciiWhitespace(token != nullptr ? token : "")),
      .timeout = absl::GetFlag(FLAGS_timeout),
      .shared_memory = absl::GetFlag(FLAGS_shared_memory),
      .direct = absl::GetFlag(FLAGS_direct)};
  if (FlagIsGiven("tls_cert") != FlagIsGiven("tls_key")) {
    return Invalid("--tls_cert and --tls_key go together");
  }
  if (UsesTls()) {
    ASSIGN_OR_RETURN(options.tls_roots, ReadPem(FLAGS_tls_ca, "CERTIFICATE"));
    ASSIGN_OR_RETURN(options.tls_certificate, ReadPem(FLAGS_tls_cert, "CERTIFICATE"));
    ASSIGN_OR_RETURN(options.tls_key, ReadPem(FLAGS_tls_key, "PRIVATE KEY"));
  }
  return [options] { return Client(absl::GetFlag(FLAGS_server), options); };
}

// gRPC tells these cases apart only in its words.
const char* ConnectionHint(const absl::Status& status) {
  const auto says = [message = absl::StrReplaceAll(absl::AsciiStrToLower(status.message()),
                                                   {{"_", " "}})](const char* words) {
    return absl::StrContains(message, words);
  };
  if (absl::IsUnauthenticated(status)) return "Set EMBEDSERVE_TOKEN to the server's token.\n";
  if (says("certificate verify failed")) {
    return "Give --tls_ca the certificate of the authority that signed the server's, and check "
           "that "
           "neither has expired.\n";
  }
  if (says("wrong version number")) return "The server does not use TLS.\n";
  if (says("not in peer certificate")) return "Give --server a name that its certificate has.\n";
  if (says("empty address list") && UsesTls()) {
    return "Check that the PEM files are whole, and that --tls_key belongs to --tls_cert.\n";
  }
  if (!says("failed to connect") || says("connection refused")) return "";
  if (!UsesTls()) return "If the server uses TLS, give --tls or --tls_ca.\n";
  return FlagIsGiven("tls_cert") ? "The server may not trust --tls_cert.\n"
                                 : "If the server asks for a certificate, give --tls_cert.\n";
}

}  // namespace embedserve::cli
