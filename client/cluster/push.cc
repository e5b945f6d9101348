// Pushes and steps.
#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cluster/portions.h"
#include "client/cluster/write.h"
#include "proto/placement.h"
#include "proto/status.h"

namespace embedserve {
namespace {

// A share sees only a part of a bag, so a mean goes to it as a sum with these weights. They are
// those that a server gives a mean itself, and a weight of 1 changes no bit.
std::span<const float> WeightsOf(const Jagged& batch, Arena& arena) {
  if (batch.offsets.empty() ||
      std::ranges::count(batch.sections, v1::POOLING_MEAN, &Jagged::Section::pooling) == 0) {
    return batch.weights;
  }
  const std::span<float> weights = arena.New<float>(batch.ids.size());
  std::ranges::fill(weights, 1.0F);
  for (const Jagged::Section& section : batch.sections) {
    if (section.pooling != v1::POOLING_MEAN) continue;
    for (int64_t bag = section.first; bag < section.last; ++bag) {
      const int64_t first = batch.Begin(bag);
      const int64_t last = batch.Begin(bag + 1);
      int64_t count = last - first;
      for (int64_t i = first; section.table->has_padding_idx() && i < last; ++i) {
        count -= static_cast<int64_t>(IsPadding(*section.table, batch.ids[i]));
      }
      if (count > 0)
        std::fill(&weights[first], &weights[first] + (last - first),
                  1.0F / static_cast<float>(count));
    }
  }
  return weights;
}

// The features of a table become one, which keeps each row's gradients in the request's order.
std::vector<Portions> Deal(const Jagged& batch, std::span<const v1::PlacedTable* const> tables) {
  std::vector<Portions> dealt;
  absl::flat_hash_map<const v1::PlacedTable*, size_t> index;
  for (const v1::PlacedTable* table : tables) {
    if (index.emplace(table, dealt.size()).second) dealt.emplace_back(*table);
  }
  int64_t row = 0;
  batch.ForEachRun([&](size_t feature, int64_t first, int64_t last) {
    const Jagged::Section& section = batch.sections[feature];
    dealt[index[tables[feature]]].Deal(batch, section, first, last, row);
    row += batch.Rows(section, first, last) * section.table->dim();
  });
  return dealt;
}

Parcel ToLeader(uint64_t step_id, const Errand& errand) {
  Parcel parcel;
  parcel.call.set_cell(LeaderOfStep(step_id, errand.map().routes_size()));
  return parcel;
}

absl::Status Stage(const v1::Piece& piece, std::vector<Parcel>& parts, Errand& errand) {
  Parcel parcel = ToLeader(piece.step_id(), errand);
  v1::CellCall::PieceNote& note = *parcel.call.mutable_note();
  *note.mutable_piece() = piece;
  for (Parcel& part : parts) {
    *part.call.mutable_push()->mutable_piece() = piece;
    note.add_cells(part.call.cell());
  }
  parts.push_back(std::move(parcel));
  return errand.Deliver(parts);
}

}  // namespace

absl::StatusOr<WireMessage> RouteWrite(const v1::PushRequest& request, Write& write,
                                       Errand& errand) {
  Jagged batch;
  ASSIGN_OR_RETURN(const auto tables, errand.Parse(request.batch(), batch));
  RETURN_IF_ERROR(ParseGradients(request.gradients(), batch, errand.arena, OnThisThread).status());
  ASSIGN_OR_RETURN(const TensorView gradients, ViewTensor(request.gradients(), "gradients"));
  const std::span<const float> weights = WeightsOf(batch, errand.arena);
  const std::vector<Portions> dealt = Deal(batch, tables);
  ByCell cells;
  for (const Portions& portions : dealt) {  // Each share keeps the step, with or without ids.
    for (const Portion& portion : portions.all()) cells[portion.cell()].push_back(&portion);
  }
  std::vector<Parcel> parts;
  parts.reserve(cells.size() + 1);
  for (const auto& [cell, portions] : cells) {
    Parcel& part = parts.emplace_back();
    part.call.set_cell(cell);
    v1::PushRequest& push = *part.call.mutable_push();
    PutBatch(portions, weights, *push.mutable_batch());
    RETURN_IF_ERROR(
        PutRows(portions, gradients, part.bulk, v1::PushRequest::kGradientsFieldNumber));
    if (request.has_learning_rate()) push.set_learning_rate(request.learning_rate());
  }
  v1::PushResponse response;
  if (request.has_piece()) {
    RETURN_IF_ERROR(Stage(request.piece(), parts, errand));
  } else {
    ASSIGN_OR_RETURN(const int64_t saturated, write.Send(parts, errand));
    response.set_saturated(saturated);
  }
  return WireMessage(response);
}

absl::StatusOr<WireMessage> RouteWrite(const v1::CommitStepRequest& request, Write& write,
                                       Errand& errand) {
  Parcel parcel = ToLeader(request.step_id(), errand);
  *parcel.call.mutable_commit() = request;
  RETURN_IF_ERROR(write.Send({&parcel, 1}, errand).status());
  return WireMessage(parcel.answer.commit());
}

absl::StatusOr<WireMessage> RouteWrite(const v1::MeasureStepRequest& request, Write& /*write*/,
                                       Errand& errand) {
  Parcel parcel = ToLeader(request.step_id(), errand);
  *parcel.call.mutable_measure() = request;
  RETURN_IF_ERROR(errand.Deliver({&parcel, 1}));
  return WireMessage(parcel.answer.measure());
}

}  // namespace embedserve
