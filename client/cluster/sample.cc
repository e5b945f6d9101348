// Samples. One from a split table is merged, and any other is left to one cell.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "client/cluster/merged_sample.h"
#include "client/cluster/reads.h"
#include "proto/limits.h"
#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve {
namespace {

// A server takes only so many calls in one message.
constexpr size_t kMostAtOnce = 1024;

int AnyCell(const v1::ClusterMap& map, uint64_t seed) {
  const int cells = map.routes_size();
  int cell = static_cast<int>(seed % cells);
  for (int tried = 1; tried < cells && map.routes(cell).empty(); ++tried) cell = (cell + 1) % cells;
  return cell;
}

class Sample {
 public:
  // The request must outlive it.
  absl::Status Plan(const v1::SampleRequest& request, Errand& errand) {
    const v1::PlacedTable* table = nullptr;
    const auto find = [&](absl::string_view name) -> absl::StatusOr<const v1::Table*> {
      ASSIGN_OR_RETURN(table, errand.Find(name));
      return &table->definition();
    };
    ASSIGN_OR_RETURN(const SampleForm form,
                     SampleForm::Of(request, find, errand.arena, OnThisThread));
    reply_bytes_ = form.reply_bytes;
    if (table != nullptr && table->cells_size() > 1) {
      merged_.emplace(request, form, *table);
      return absl::OkStatus();
    }
    call_.set_cell(table != nullptr ? table->cells(0) : AnyCell(errand.map(), form.seed));
    *call_.mutable_sample() = request;
    if (table != nullptr) call_.mutable_sample()->set_table(ShareName(*table));
    return absl::OkStatus();
  }

  int64_t reply_bytes() const { return reply_bytes_; }

  // Appends its next calls, unless it has its reply.
  void Ask(std::vector<Parcel>& parcels) {
    first_ = parcels.size();
    if (!reply && merged_) merged_->Ask(parcels);
    if (!reply && !merged_) parcels.emplace_back().call = std::move(call_);
    count_ = parcels.size() - first_;
  }

  absl::Status Take(std::span<const Parcel> all) {
    if (reply) return absl::OkStatus();
    const std::span<const Parcel> own = all.subspan(first_, count_);
    for (const Parcel& parcel : own) RETURN_IF_ERROR(parcel.status);
    if (!merged_) {
      reply.emplace(own.front().answer.sample());
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(merged_->Take(own));
    if (merged_->done()) reply = merged_->Encode();
    return absl::OkStatus();
  }

  std::optional<WireMessage> reply;

 private:
  int64_t reply_bytes_ = 0;
  std::optional<MergedSample> merged_;
  v1::CellCall call_;  // If it is not merged.
  size_t first_ = 0;
  size_t count_ = 0;
};

// The samples share their rounds.
absl::Status Draw(std::span<Sample> samples, bool batched, Errand& errand) {
  while (true) {
    std::vector<Parcel> parcels;
    for (Sample& sample : samples) sample.Ask(parcels);
    if (parcels.empty()) return absl::OkStatus();
    for (size_t first = 0; first < parcels.size(); first += kMostAtOnce) {
      const size_t count = std::min(parcels.size() - first, kMostAtOnce);
      // Take comes to the failure before it does to any parcel that was not sent.
      if (!errand.Deliver(std::span(parcels).subspan(first, count)).ok()) break;
    }
    for (size_t i = 0; i < samples.size(); ++i) {
      const absl::Status status = samples[i].Take(parcels);
      RETURN_IF_ERROR(batched ? AboutRequest(i, status) : status);
    }
  }
}

}  // namespace

absl::StatusOr<WireMessage> RouteRead(const v1::SampleRequest& request, Errand& errand) {
  Sample sample;
  RETURN_IF_ERROR(sample.Plan(request, errand));
  RETURN_IF_ERROR(Draw({&sample, 1}, /*batched=*/false, errand));
  return *std::move(sample.reply);
}

absl::StatusOr<WireMessage> RouteRead(const v1::BatchSampleRequest& request, Errand& errand) {
  RETURN_IF_ERROR(CheckLimit("requests", request.requests_size(), kMaxFeatures));
  std::vector<Sample> samples(request.requests_size());
  int64_t reply_bytes = 0;
  for (int i = 0; i < request.requests_size(); ++i) {
    RETURN_IF_ERROR(AboutRequest(i, samples[i].Plan(request.requests(i), errand)));
    reply_bytes += samples[i].reply_bytes();
  }
  RETURN_IF_ERROR(CheckLimit("reply bytes", reply_bytes, kMaxReplyBytes));
  RETURN_IF_ERROR(Draw(samples, /*batched=*/true, errand));
  WireMessage response;
  for (Sample& sample : samples) {
    response.AddMessage(v1::BatchSampleResponse::kResponsesFieldNumber, *std::move(sample.reply));
  }
  return response;
}

}  // namespace embedserve
