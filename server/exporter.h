#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/backend.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace embedserve::server {

// Answers GET /metrics, with what has been counted and with the state of a backend.
class Exporter {
 public:
  // `listen` is HOST:PORT. A `password`, unless empty, is asked for by HTTP's basic scheme. The
  // backend must outlive the exporter.
  static absl::StatusOr<std::unique_ptr<Exporter>> Start(const Backend& backend,
                                                         const std::string& listen,
                                                         const std::string& password);
  ~Exporter();

  int port() const;

 private:
  Exporter() = default;

  std::shared_ptr<prometheus::Collectable> scrape_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace embedserve::server
