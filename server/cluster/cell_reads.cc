#include "server/cluster/cell_reads.h"

#include <utility>

#include "server/tables/share_sample.h"

namespace embedserve::server {
namespace {

using v1::CellAnswer;

WireMessage AnswerWith(int field, WireMessage reply) {
  WireMessage answer;
  answer.AddMessage(field, std::move(reply));
  return answer;
}

template <int kField>
constexpr auto kEncodeAs = [](const auto& result) { return AnswerWith(kField, Encode(result)); };

WireMessage EncodeDraws(const ShareSample::Result& result) {
  using Draws = CellAnswer::Draws;
  Draws header;
  header.set_size(result.size);
  header.set_total(result.total);
  header.set_rest(result.rest);
  header.set_weighted(result.weighted);
  WireMessage draws(header);
  const auto add = [&](int field, const Array& array) {
    draws.AddArray(field, array.dtype, array.shape, array.data, /*packed=*/true);
  };
  add(Draws::kIdsFieldNumber, result.ids);
  add(Draws::kWeightsFieldNumber, result.weights);
  add(Draws::kRowsFieldNumber, result.rows);
  add(Draws::kGivenWeightsFieldNumber, result.given_weights);
  return AnswerWith(CellAnswer::kDrawFieldNumber, std::move(draws));
}

void ServeRows(const v1::CellCall::NextRows& next, const Answer& answer) {
  absl::StatusOr<Scan> prepared = Scan::Prepare(next.request(), answer.engine.catalog());
  if (!prepared.ok()) return answer.Fail(prepared.status());
  const auto scan = std::make_shared<Scan>(*std::move(prepared));
  scan->Resume(next.cursor(), next.parts());
  answer.After<ScanPage>(scan->Next(), nullptr, [scan](const ScanPage::Result& page) {
    CellAnswer header;
    if (!scan->done()) header.set_cursor(scan->cursor());
    WireMessage message(header);
    message.AddMessage(CellAnswer::kScanFieldNumber, Encode(page));
    return message;
  });
}

}  // namespace

bool IsRead(const v1::CellCall& call) {
  return call.has_lookup() || call.has_sample() || call.has_draw() || call.has_scan();
}

void ServeCellRead(std::shared_ptr<const v1::CellCall> call, const Answer& answer) {
  const Catalog& catalog = answer.engine.catalog();
  const v1::CellCall& read = *call;
  if (read.has_lookup()) {
    return answer.After(Lookup::Prepare(read.lookup(), catalog), std::move(call),
                        kEncodeAs<CellAnswer::kLookupFieldNumber>);
  }
  if (read.has_sample()) {
    return answer.After(Sample::Prepare(read.sample(), catalog), std::move(call),
                        kEncodeAs<CellAnswer::kSampleFieldNumber>);
  }
  if (read.has_draw()) {
    return answer.After(ShareSample::Prepare(read.draw(), catalog), std::move(call), EncodeDraws);
  }
  ServeRows(read.scan(), answer);
}

}  // namespace embedserve::server
