// EmbeddingService's calls on rows, carried out on the cells of a cluster. The client library uses
// it for its own calls, and a server for those of callers that know nothing of cells.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cluster/courier.h"
#include "proto/wire.h"

namespace embedserve {

struct LookupResult;

// Thread-safe.
class Router {
 public:
  // `courier` must outlive it.
  explicit Router(Courier& courier);
  ~Router();

  // Whether Call takes the method of this name. For "Exchange" it takes one message.
  static bool Routes(absl::string_view method);
  // Empties `request`, and gives the response that a single server would.
  absl::StatusOr<WireMessage> Call(absl::string_view method, grpc::ByteBuffer& request,
                                   Deadline& deadline);
  // The same for an ExchangeRequest that has been parsed, and is of one of its kinds.
  absl::StatusOr<WireMessage> Exchange(const v1::ExchangeRequest& request, Deadline& deadline);
  // The same for an ExchangeRequest with a lookup, whose arrays it hands over as they are.
  absl::StatusOr<LookupResult> Lookup(grpc::ByteBuffer& request, Deadline& deadline);

  // Passes on each ScanResponse, and stops if `on_page` fails.
  absl::Status Scan(const v1::ScanRequest& request, Deadline& deadline,
                    absl::FunctionRef<absl::Status(WireMessage)> on_page);

  // An upsert into a table that is not yet in `map`.
  absl::Status Fill(const v1::ClusterMap& map, const v1::PlacedTable& table,
                    const v1::UpsertRequest& request, Deadline& deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace embedserve
