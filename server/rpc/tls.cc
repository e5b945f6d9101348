#include "server/rpc/tls.h"

#include <grpc/grpc.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cerrno>

#include "proto/status.h"

namespace embedserve::server {
namespace {

namespace tls = grpc::experimental;

using Context = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

Context NewContext() {
  // gRPC's threads run to the end, so OpenSSL must not clear up under them at exit.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  Context context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  // By default OpenSSL would ask the terminal for a key's password.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

absl::Status CheckReadable(const std::string& file) {
  if (access(file.c_str(), R_OK) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", file));
}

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
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context.get()))) < 0) {
    return Invalid(certificate, " has expired");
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

std::shared_ptr<tls::CertificateProviderInterface> Watcher(const TlsFiles& files) {
  constexpr unsigned kRefreshSeconds = 1;
  return std::make_shared<tls::FileWatcherCertificateProvider>(files.key, files.certificate,
                                                               files.ca, kRefreshSeconds);
}

void Watch(const TlsFiles& files, tls::TlsCredentialsOptions& options) {
  if (!files.certificate.empty()) options.watch_identity_key_cert_pairs();
  if (!files.ca.empty()) options.watch_root_certs();
}

}  // namespace

absl::Status Check(const TlsFiles& files) {
  if (files.certificate.empty() != files.key.empty()) {
    return Invalid("give both a certificate and its key");
  }
  if (!files.certificate.empty()) RETURN_IF_ERROR(CheckKeyPair(files.certificate, files.key));
  return files.ca.empty() ? absl::OkStatus() : CheckAuthorities(files.ca);
}

std::shared_ptr<grpc::ServerCredentials> ToServe(const TlsFiles& files) {
  if (files.certificate.empty()) return grpc::InsecureServerCredentials();
  tls::TlsServerCredentialsOptions options(Watcher(files));
  Watch(files, options);
  if (!files.ca.empty()) {
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> ToCall(const TlsFiles& files) {
  if (files.certificate.empty() && files.ca.empty()) return grpc::SslCredentials({});
  grpc_init();  // The watcher's thread needs it. As in Server::Start, it is never undone.
  tls::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(Watcher(files));
  Watch(files, options);
  return tls::TlsCredentials(options);
}

}  // namespace embedserve::server
