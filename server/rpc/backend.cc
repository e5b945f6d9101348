#include "server/rpc/backend.h"

#include <utility>

#include "proto/status.h"
#include "server/rpc/methods.h"
#include "server/rpc/pollers.h"
#include "server/tables/definition.h"
#include "server/tables/lifecycle.h"

namespace embedserve::server {
namespace {

class OneEngine final : public Backend {
 public:
  explicit OneEngine(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {
    engine_->before_delay = Pollers::StepAside;
  }

  std::vector<Service> Services(const Wiring& wiring) override {
    return {{v1::LookupRequest::descriptor()->file()->service(0),
             Methods(*engine_, wiring.streams, wiring.shared, wiring.local_socket)}};
  }

  const Shards& shards() const override { return engine_->catalog().shards(); }
  int lanes() const override { return engine_->lanes(); }
  std::vector<Holding> Holdings() const override { return {{engine_}}; }

  absl::Status CreateTable(const v1::Table& table) override {
    RETURN_IF_ERROR(CheckWhole(table));
    v1::CreateTableRequest request;
    *request.mutable_table() = table;
    ASSIGN_OR_RETURN(const auto create, server::CreateTable::Prepare(request, engine_->catalog()));
    return engine_->Run(*create);
  }

  absl::Status Health() const override { return engine_->Health(); }
  bool serving() const override { return engine_->catalog().available().ok(); }
  void Drain(absl::Time deadline) override { engine_->Drain(deadline); }
  absl::Status Close() override { return engine_->Close(); }

 private:
  const std::shared_ptr<Engine> engine_;
};

}  // namespace

std::unique_ptr<Backend> Standalone(std::unique_ptr<Engine> engine) {
  return std::make_unique<OneEngine>(std::move(engine));
}

}  // namespace embedserve::server
