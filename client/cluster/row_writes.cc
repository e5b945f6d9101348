// Upserts, erases and sampling weights.
#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "client/cluster/portions.h"
#include "client/cluster/tensors.h"
#include "client/cluster/write.h"
#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve {
namespace {

v1::CellCall& AddCall(std::vector<Parcel>& parcels, const Portion& portion) {
  v1::CellCall& call = parcels.emplace_back().call;
  call.set_cell(portion.cell());
  return call;
}

void Address(const Portion& portion, auto& request) {
  request.set_table(ShareName(*portion.table));
  PutIds(std::array{&portion}, *request.mutable_ids());
}

// Gathers upserts into one batch for each cell.
class Upserts {
 public:
  explicit Upserts(Errand& errand) : errand_(errand) {}

  absl::Status Add(const v1::UpsertRequest& request) {
    ASSIGN_OR_RETURN(const v1::PlacedTable* table, errand_.Find(request.table()));
    return Add(*table, request);
  }

  absl::Status Add(const v1::PlacedTable& table, const v1::UpsertRequest& request) {
    const v1::Table& definition = table.definition();
    ASSIGN_OR_RETURN(const Ints ids, ParseIds(definition, request.ids(), "ids"));
    RETURN_IF_ERROR(
        ParseRows(definition, request.rows(), ids.size(), errand_.arena, OnThisThread).status());
    ASSIGN_OR_RETURN(const TensorView rows, ViewTensor(request.rows(), "rows"));
    for (const Portions portions(table, ids, definition.dim());
         const Portion* portion : portions.Needed()) {
      const auto [entry, is_new] = index_.emplace(portion->cell(), parts_.size());
      if (is_new) AddCall(parts_, *portion).mutable_upsert();
      v1::UpsertRequest header;
      Address(*portion, header);
      WireMessage upsert(header);
      RETURN_IF_ERROR(PutRows({&portion, 1}, rows, upsert, v1::UpsertRequest::kRowsFieldNumber));
      parts_[entry->second].bulk.AddMessage(v1::BatchUpsertRequest::kRequestsFieldNumber,
                                            std::move(upsert));
    }
    return absl::OkStatus();
  }

  // BatchUpsertResponse has the same fields.
  absl::StatusOr<WireMessage> Send(Write& write) {
    ASSIGN_OR_RETURN(const int64_t saturated, write.Send(parts_, errand_));
    v1::UpsertResponse response;
    response.set_saturated(saturated);
    return WireMessage(response);
  }

 private:
  Errand& errand_;
  std::vector<Parcel> parts_;
  std::map<int, size_t> index_;  // By cell.
};

// Asks before anything is written, so that a missing key changes no share.
absl::Status CheckPresent(const Portions& portions, Errand& errand) {
  const std::vector<const Portion*> needed = portions.Needed();
  std::vector<Parcel> parcels;
  for (const Portion* portion : needed) {  // One bag each, since only `found` is wanted.
    v1::Batch& batch = *AddCall(parcels, *portion).mutable_lookup()->mutable_batch();
    v1::Feature& feature = *batch.add_features();
    feature.set_table(ShareName(*portion->table));
    feature.set_pooling(v1::POOLING_SUM);
    PutIds({&portion, 1}, *batch.mutable_ids());
    batch.mutable_lengths()->add_ints(std::ssize(portion->ids));
  }
  RETURN_IF_ERROR(errand.Deliver(parcels));
  std::map<uint32_t, int64_t> missing;  // Each share's first, by place.
  for (size_t i = 0; i < needed.size(); ++i) {
    const Portion& portion = *needed[i];
    ASSIGN_OR_RETURN(const char* found, Expect<char>(parcels[i], parcels[i].answer.lookup().found(),
                                                     portion.ids.size()));
    const size_t at = std::find(found, found + portion.ids.size(), 0) - found;
    if (at < portion.ids.size()) missing[portion.places[at]] = portion.ids[at];
  }
  if (missing.empty()) return absl::OkStatus();
  return NoSuchKey(needed.front()->table->definition(), "ids", missing.begin()->first,
                   missing.begin()->second);
}

}  // namespace

absl::StatusOr<WireMessage> RouteWrite(const v1::UpsertRequest& request, Write& write,
                                       Errand& errand) {
  Upserts upserts(errand);
  RETURN_IF_ERROR(upserts.Add(request));
  return upserts.Send(write);
}

absl::StatusOr<WireMessage> RouteWrite(const v1::BatchUpsertRequest& request, Write& write,
                                       Errand& errand) {
  Upserts upserts(errand);
  RETURN_IF_ERROR(
      ForEachUpsert(request, [&](const v1::UpsertRequest& each) { return upserts.Add(each); }));
  return upserts.Send(write);
}

absl::Status RouteFill(const v1::PlacedTable& table, const v1::UpsertRequest& request, Write& write,
                       Errand& errand) {
  Upserts upserts(errand);
  RETURN_IF_ERROR(upserts.Add(table, request));
  return upserts.Send(write).status();
}

absl::StatusOr<WireMessage> RouteWrite(const v1::EraseRequest& request, Write& write,
                                       Errand& errand) {
  ASSIGN_OR_RETURN(const v1::PlacedTable* table, errand.Find(request.table()));
  ASSIGN_OR_RETURN(const Ints ids, ParseIds(table->definition(), request.ids(), "ids"));
  std::vector<Parcel> parts;
  for (const Portions portions(*table, ids); const Portion* portion : portions.Needed()) {
    Address(*portion, *AddCall(parts, *portion).mutable_erase());
  }
  RETURN_IF_ERROR(write.Send(parts, errand).status());
  return WireMessage();
}

absl::StatusOr<WireMessage> RouteWrite(const v1::SetSamplingWeightsRequest& request, Write& write,
                                       Errand& errand) {
  ASSIGN_OR_RETURN(const v1::PlacedTable* table, errand.Find(request.table()));
  const v1::Table& definition = table->definition();
  ASSIGN_OR_RETURN(const Ints ids, ParseIds(definition, request.ids(), "ids"));
  RETURN_IF_ERROR(
      ParseSamplingWeights(definition, request.weights(), ids.size(), errand.arena, OnThisThread)
          .status());
  ASSIGN_OR_RETURN(const TensorView weights, ViewTensor(request.weights(), "weights"));
  const Portions portions(*table, ids);
  const bool check_first = !definition.has_rows() && !request.skip_missing() && !portions.whole();
  if (check_first) RETURN_IF_ERROR(CheckPresent(portions, errand));
  std::vector<Parcel> parts;
  for (const Portion& portion :
       portions.all()) {  // A share with no ids must stop being uniform too.
    v1::SetSamplingWeightsRequest& reweigh = *AddCall(parts, portion).mutable_reweigh();
    Address(portion, reweigh);
    RETURN_IF_ERROR(PutRows(std::array{&portion}, weights, parts.back().bulk,
                            v1::SetSamplingWeightsRequest::kWeightsFieldNumber, 1));
    reweigh.set_skip_missing(request.skip_missing() || check_first);
  }
  RETURN_IF_ERROR(write.Send(parts, errand).status());
  return WireMessage();
}

}  // namespace embedserve
