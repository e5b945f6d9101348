#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/service.pb.h"
#include "proto/arena.h"
#include "server/tables/batch.h"

namespace embedserve::server {

// The checked gradients of one push, routed to the slices of its tables.
class Gradients {
 public:
  struct Part {
    Table* table;
    uint32_t slice;
    kernels::GradientPart gradients;
    // For a hashed table the part is not yet routed, and its bags hold places in this list.
    std::span<const int64_t> keys;
  };

  static absl::StatusOr<std::shared_ptr<const Gradients>> Parse(
      std::shared_ptr<const v1::PushRequest> request, const Catalog& catalog);

  const v1::PushRequest& request() const { return *request_; }
  // Every feature, even one without ids.
  std::span<const Feature> features() const { return batch_.features; }
  // In the order of the request.
  std::span<const Part> parts() const { return parts_; }
  int64_t bytes() const { return static_cast<int64_t>(arena_.bytes()) + batch_.values * 4; }

 private:
  void AddSelected(std::span<const Selection> select, const float* gradients);
  // Returns the gradients that follow the feature's.
  const float* Add(const Feature& feature, const float* gradients);

  std::shared_ptr<const v1::PushRequest> request_;
  Arena arena_;
  Batch batch_;
  std::vector<Part> parts_;
};

}  // namespace embedserve::server
