#include "server/cluster/cluster.h"

#include <utility>

#include "proto/status.h"
#include "server/cluster/cell_service.h"
#include "server/cluster/flags.h"
#include "server/cluster/front.h"
#include "server/cluster/table_calls.h"

namespace embedserve::server {
namespace {

class Member final : public Backend {
 public:
  explicit Member(std::unique_ptr<Node> node) : node_(std::move(node)) {}

  std::vector<Service> Services(const Wiring& wiring) override {
    return {EmbeddingFront(*node_, wiring.streams), ClusterFront(*node_),
            CellService(*node_, wiring.streams), PeerService(*node_, wiring.streams)};
  }

  const Shards& shards() const override { return node_->engines().shards; }
  int lanes() const override { return 2 * node_->engines().reads.lanes; }

  std::vector<Holding> Holdings() const override {
    std::vector<Holding> holdings;
    for (const v1::DescribeClusterResponse::Copy& copy : node_->Copies()) {
      const CellHandle cell = node_->cell(copy.cell());
      if (cell == nullptr) continue;
      holdings.push_back(
          {{cell, &cell->engine()}, copy.cell(), copy.role(), absl::Seconds(copy.lag_seconds())});
    }
    return holdings;
  }

  absl::Status Begin(const std::string& address) override {
    const std::string& given = node_->options().advertise;
    const std::string& own = given.empty() ? address : given;
    if (own.starts_with("0.0.0.0:") || own.starts_with("[::]:") || own.find(':') == own.npos) {
      return Invalid("others cannot reach this server at ", own, "; give --advertise=HOST:PORT");
    }
    return node_->Begin(own);
  }

  absl::Status CreateTable(const v1::Table& table) override {
    v1::CreateTableRequest request;
    *request.mutable_table() = table;
    if (!node_->options().follows.empty()) return absl::OkStatus();  // It may share their file.
    const ViewHandle view = node_->registry().view();
    for (int cell = 0; cell < view->config->cells(); ++cell) {
      if (!view->IsServed(cell)) return NotPrimary(cell);
    }
    Deadline deadline = node_->DeadlineOf(nullptr);
    return CreateInCluster(*node_, request, deadline).status();
  }

  absl::Status Health() const override {
    for (const CellHandle& cell : node_->cells()) RETURN_IF_ERROR(cell->engine().Health());
    return shards().Health();
  }

  bool serving() const override { return node_->HasCaughtUp(); }
  void Drain(absl::Time deadline) override { node_->Leave(deadline); }
  absl::Status Close() override { return node_->Close(); }

 private:
  const std::unique_ptr<Node> node_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> JoinCluster(Shards shards, BatcherOptions reads,
                                                     StoreOptions storage,
                                                     const ClientOptions& peers) {
  if (storage.durability == Durability::kSnapshot) {
    return Invalid("a cluster's copies follow the log, so give --durability=fsync or process");
  }
  ASSIGN_OR_RETURN(ClusterOptions options, ClusterOptionsFromFlags());
  ASSIGN_OR_RETURN(auto node,
                   Node::Open(std::move(options),
                              {std::move(shards), std::move(reads), std::move(storage)}, peers));
  return std::make_unique<Member>(std::move(node));
}

}  // namespace embedserve::server
