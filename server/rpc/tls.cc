#include "server/rpc/tls.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cerrno>

#include "proto/status.h"

namespace embedserve::server {
namespace {

using Context = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

Context NewContext() {
  Context context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  // By default OpenSSL would ask the terminal for a key's password.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

absl::Status CheckReadable(const std::string& file) {
  if (access(file.c_str(), R_OK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file));
}

}  // namespace

absl::Status CheckKeyPair(const std::string& certificate, const std::string& key) {
  RETURN_IF_ERROR(CheckReadable(certificate));
  RETURN_IF_ERROR(CheckReadable(key));
  const Context context = NewContext();
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1) {
    return Invalid(key, " is not a PEM private key without a password");
  }
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    return Invalid(certificate, " is not a PEM certificate with a strong enough key");
  }
  if (SSL_CTX_check_private_key(context.get()) != 1) {
    return Invalid(key, " is not the key of the first certificate in ", certificate);
  }
  return absl::OkStatus();
}

absl::Status CheckAuthorities(const std::string& file) {
  RETURN_IF_ERROR(CheckReadable(file));
  if (SSL_CTX_load_verify_locations(NewContext().get(), file.c_str(), nullptr) == 1) {
    return absl::OkStatus();
  }
  return Invalid(file, " has no PEM certificate");
}

std::shared_ptr<grpc::ServerCredentials> Credentials(const TlsFiles& files) {
  namespace tls = grpc::experimental;
  constexpr unsigned kRefreshSeconds = 1;
  if (files.certificate.empty()) return grpc::InsecureServerCredentials();
  tls::TlsServerCredentialsOptions options(std::make_shared<tls::FileWatcherCertificateProvider>(
      files.key, files.certificate, files.client_ca, kRefreshSeconds));
  options.watch_identity_key_cert_pairs();
  if (!files.client_ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

}  // namespace embedserve::server
