#include "server/rpc/answer.h"

#include "server/tables/push.h"

namespace embedserve::server {

void QueuePush(const Shared<v1::PushRequest>& request, const Answer& answer) {
  const Catalog& catalog = answer.engine.catalog();
  const auto gradients = Gradients::Parse(request, catalog);
  if (!gradients.ok()) return answer.Refuse(*request, gradients.status());
  if (!request->has_piece()) return answer.After(Push::Prepare(*gradients, catalog));
  const absl::Status staged = answer.engine.Stage(*gradients);
  if (!staged.ok()) return answer.Fail(staged);
  answer.send(*answer.call, {});
}

absl::Status AdmitExchange(Call& stream, const v1::ExchangeRequest& request) {
  if (request.has_lookup()) {
    stream.CountAs(metrics::Method::Of<v1::LookupRequest>());
  } else if (request.has_sample()) {
    stream.CountAs(metrics::Method::Of<v1::SampleRequest>());
  } else if (request.has_push()) {
    stream.CountAs(metrics::Method::Of<v1::PushRequest>());
    return stream.Require(Role::kWrite);
  } else {
    return Invalid("the request has none of lookup, sample and push");
  }
  return absl::OkStatus();
}

Staging::Done AnswerMeasure(const Answer& answer) {
  return [answer](const absl::StatusOr<Staging::Outcome>& outcome) {
    if (!outcome.ok()) return answer.Fail(outcome.status());
    v1::MeasureStepResponse response;
    response.set_norm(outcome->norm);
    answer.send(*answer.call, Encode(response));
  };
}

Staging::Done AnswerCommit(const Answer& answer) {
  return [answer](const absl::StatusOr<Staging::Outcome>& outcome) {
    if (!outcome.ok()) return answer.Fail(outcome.status());
    v1::CommitStepResponse response;
    response.set_saturated(outcome->saturated);
    response.set_skipped(outcome->skipped);
    answer.send(*answer.call, Encode(response));
  };
}

}  // namespace embedserve::server
