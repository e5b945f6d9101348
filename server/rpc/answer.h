// What all methods do first and last: parse a request, and answer it.
#pragma once

#include <google/protobuf/arena.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/status.h"
#include "proto/wire.h"
#include "server/batching/engine.h"
#include "server/rpc/call.h"
#include "server/rpc/pollers.h"
#include "server/rpc/replies.h"

namespace embedserve::server {

// The call's request; or null, having failed the call.
template <class Request>
std::shared_ptr<Request> Parse(Call& call) {
  constexpr size_t kQuickBytes = 32 << 10;
  if (call.request().Length() > kQuickBytes) Pollers::StepAside();
  // One allocation holds all the features of a usual batch.
  struct Space {
    alignas(std::max_align_t) std::array<char, 4096> block;
    google::protobuf::Arena arena{block.data(), block.size()};
  };
  const auto space = std::make_shared<Space>();
  Request* request = Request::default_instance().New(&space->arena);
  if (ParseMessage(call.request(), *request)) return {space, request};
  call.Finish(Invalid("the request is not a valid ", request->GetTypeName()));
  return nullptr;
}

// Where the answer to one request goes.
struct Answer {
  Engine& engine;
  CallHandle call;
  std::function<void(Call&, WireMessage)> send;
  std::function<void(Call&, const absl::Status&)> fail = &Call::Finish;

  void Fail(const absl::Status& status) const {
    call->NoteFailure(status);  // `fail` may tell of it within a reply.
    fail(*call, status);
  }

  template <class Result>
  void With(const absl::StatusOr<Result>& result) const {
    if (!result.ok()) return Fail(result.status());
    send(*call, Encode(*result));
  }

  // A write can be invalid by now, as when its table has gone, and yet have been applied before.
  template <class Request>
  void Refuse(const Request& request, const absl::Status& status) const {
    if constexpr (requires { request.write_id(); }) {
      if (request.has_write_id() &&
          engine.store().Recall(request.write_id()).value_or(std::nullopt)) {
        return send(*call, {});
      }
    }
    Fail(status);
  }

  // Queues the work, and answers with its result. `request` is kept for it to point into.
  template <class Work, class Encoder>
  void After(absl::StatusOr<std::unique_ptr<Work>> prepared, std::shared_ptr<const void> request,
             const Encoder& encode) const {
    if (!prepared.ok()) return Fail(prepared.status());
    const std::shared_ptr<Work> work = *std::move(prepared);
    engine.Submit(
        *work, call->caller(),
        [answer = *this, work, request = std::move(request), encode](const absl::Status& status) {
          if (!status.ok()) return answer.Fail(status);
          answer.send(*answer.call, encode(work->result()));
        });
  }

  template <class Work>
  void After(absl::StatusOr<std::unique_ptr<Work>> prepared,
             std::shared_ptr<const void> request = nullptr) const {
    After(std::move(prepared), std::move(request),
          [](const auto& result) { return Encode(result); });
  }
};

template <class Request>
using Shared = std::shared_ptr<const Request>;

// Prepares the request as `Work`, and answers when the engine has done it.
template <class Work, class Request>
void Queue(const Shared<Request>& request, const Answer& answer) {
  auto prepared = Work::Prepare(*request, answer.engine.catalog());
  if (!prepared.ok()) return answer.Refuse(*request, prepared.status());
  answer.After(std::move(prepared), request);
}

// The same for a push, which is only staged if it is a piece.
void QueuePush(const Shared<v1::PushRequest>& request, const Answer& answer);

// Counts the request as the single call of its kind, and checks that the caller may make that.
absl::Status AdmitExchange(Call& stream, const v1::ExchangeRequest& request);

Staging::Done AnswerMeasure(const Answer& answer);
Staging::Done AnswerCommit(const Answer& answer);

}  // namespace embedserve::server
