#include "server/rpc/access.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "proto/status.h"
#include "server/storage/file_system.h"

namespace embedserve::server {
namespace {

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  }
  const in_addr ip = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr;
  return ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

}  // namespace

absl::StatusOr<bool> IsLoopback(absl::string_view address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    return Invalid("\"", address, "\" is not HOST:PORT, such as 127.0.0.1:50051");
  }
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]"));
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, nullptr, &found); error != 0) {
    return Invalid("cannot resolve \"", host, "\": ", gai_strerror(error));
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (!IsLoopback(*each)) return false;
  }
  return true;
}

absl::Status CannotListen(absl::string_view address) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address,
                                             ": the port is in use, or the address is not ours"));
}

absl::StatusOr<std::string> LoadOrMakeToken(const std::filesystem::path& file) {
  std::string token;
  if (std::ifstream(file) >> token) return token;

  std::string secret(24, '\0');
  if (getentropy(secret.data(), secret.size()) != 0)
    return absl::ErrnoToStatus(errno, "getentropy");
  token = absl::BytesToHexString(secret);
  const std::string line = token + "\n";
  RETURN_IF_ERROR(ReplaceFile(PosixFileSystem(), file, std::as_bytes(std::span(line))));
  return token;
}

absl::StatusOr<uint64_t> UnguessableId() {
  uint64_t id = 0;
  if (getentropy(&id, sizeof id) != 0) return absl::ErrnoToStatus(errno, "getentropy");
  return id;
}

bool SameSecret(absl::string_view given, absl::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

}  // namespace embedserve::server
