#include "client/cluster/courier.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/cluster/with_write.h"
#include "client/decoder.h"
#include "client/transport.h"
#include "proto/overload.h"
#include "proto/status.h"

namespace embedserve {
namespace {

constexpr Method kCallCells = {"/embedserve.v1.CellService/CallCells", Method::kAttempt,
                               /*on_stream=*/true};

// A handover refuses calls for milliseconds, and a failover for seconds.
constexpr absl::Duration kLongestPause = absl::Milliseconds(100);
// How old the map may be when a parcel is sent again, and while one waits for its answer.
constexpr absl::Duration kMapAgeToResend = absl::Milliseconds(20);
constexpr absl::Duration kMapAgeToWait = absl::Milliseconds(250);
constexpr absl::Duration kMapTimeout = absl::Seconds(1);

constexpr size_t kLargeReply = 256 << 10;

absl::string_view RouteTo(const v1::ClusterMap& map, const Parcel& parcel) {
  const int cell = parcel.call.cell();
  return cell >= 0 && cell < map.routes_size() ? absl::string_view(map.routes(cell)) : "";
}

// Takes the generations out of quoted names.
std::string WithTableNames(std::string message) {
  for (size_t at = message.find('@'); at != std::string::npos; at = message.find('@', at + 1)) {
    const size_t end = message.find_first_not_of("0123456789", at + 1);
    if (end != std::string::npos && end > at + 1 && message[end] == '"')
      message.erase(at, end - at);
  }
  return message;
}

// For a write that other cells, or an earlier attempt, may have applied. It is too late to refuse.
void InsistOnWrite(Parcel& parcel) {
  if (!IsOverloaded(parcel.status)) return;
  WithWrite(parcel.call, [&](const auto& /*write*/) {
    parcel.status = absl::UnavailableError(parcel.status.message());
  });
}

// The parcels for one server.
struct Sack {
  grpc::ByteBuffer Pack(const v1::ClusterMap& planned) const {
    v1::CallCellsRequest header;
    header.set_epoch(planned.epoch());
    header.set_may_lag(planned.read_only());
    WireMessage message(header);
    for (const Parcel* parcel : parcels) {
      WireMessage call(parcel->call);
      if (parcel->bulk.size() > 0) call.AddMessage(parcel->call.call_case(), parcel->bulk);
      message.AddMessage(v1::CallCellsRequest::kCallsFieldNumber, std::move(call));
    }
    return std::move(message).Finish();
  }

  absl::Status Unpack(grpc::ByteBuffer& bytes) const {
    v1::CallCellsResponse response;
    std::shared_ptr<Decoder> decoder;
    if (bytes.Length() >= kLargeReply && std::ranges::all_of(parcels, [](const Parcel* parcel) {
          return parcel->call.has_lookup();
        })) {
      decoder = std::make_shared<Decoder>();
    }
    const bool parsed =
        decoder ? decoder->Parse(bytes, response).ok() : ParseMessage(bytes, response);
    if (!parsed || response.answers_size() != std::ssize(parcels)) {
      return absl::InternalError("the server's reply is malformed");
    }
    for (int i = 0; i < response.answers_size(); ++i) {
      v1::CellAnswer& answer = parcels[i]->answer;
      answer.Swap(response.mutable_answers(i));  // Its tensors keep their addresses.
      parcels[i]->decoder = decoder;
      absl::Status status(static_cast<absl::StatusCode>(answer.code()),
                          WithTableNames(answer.message()));
      parcels[i]->status = absl::IsUnavailable(status)
                               ? Prefixed(status, "the server at ", address, " says: ")
                               : std::move(status);
    }
    return absl::OkStatus();
  }

  absl::string_view address;
  std::vector<Parcel*> parcels;
  std::shared_ptr<Transport> transport;
  absl::StatusOr<std::unique_ptr<Link>> link = nullptr;
};

}  // namespace

struct Courier::State {
  std::shared_ptr<Transport> TransportTo(absl::string_view address);
  // The latest map, after a refresh unless some thread has begun one within `age`.
  MapHandle Recent(absl::Duration age, Deadline& deadline);
  // Gives each parcel a status.
  void Attempt(const v1::ClusterMap& planned, const v1::ClusterMap& routes,
               std::span<Parcel* const> parcels, Deadline& deadline);
  absl::Status Await(Sack& sack, absl::Duration sent_at, Deadline& deadline);

  MapSource& maps;
  const ClientOptions options;
  std::atomic<int64_t> refreshed_at = 0;  // Microseconds of SteadyNow.
  absl::Mutex mutex;
  absl::flat_hash_map<std::string, std::shared_ptr<Transport>> transports ABSL_GUARDED_BY(mutex);
};

std::shared_ptr<Transport> Courier::State::TransportTo(absl::string_view address) {
  {
    const absl::ReaderMutexLock lock(&mutex);
    if (const auto found = transports.find(address); found != transports.end())
      return found->second;
  }
  const MapHandle map = maps.Current();
  const absl::MutexLock lock(&mutex);
  absl::erase_if(transports, [&](const auto& entry) {  // Servers come and go.
    return std::ranges::count(map->routes(), entry.first) == 0;
  });
  const auto transport = std::make_shared<Transport>(std::string(address), options);
  return transports.emplace(address, transport).first->second;
}

MapHandle Courier::State::Recent(absl::Duration age, Deadline& deadline) {
  const int64_t now = absl::ToInt64Microseconds(SteadyNow());
  int64_t last = refreshed_at;
  if (absl::Microseconds(now - last) >= age && refreshed_at.compare_exchange_strong(last, now)) {
    Deadline brief(kMapTimeout, [&] { return !deadline.Check().ok(); });
    maps.Refresh(brief).IgnoreError();
  }
  return maps.Current();
}

// One thread does it all, since waking others would cost more than a small call does.
void Courier::State::Attempt(const v1::ClusterMap& planned, const v1::ClusterMap& routes,
                             std::span<Parcel* const> parcels, Deadline& deadline) {
  std::vector<Sack> sacks;
  for (Parcel* parcel : parcels) {
    const absl::string_view address = RouteTo(routes, *parcel);
    if (address.empty()) {
      parcel->status = absl::UnavailableError("no server has it");
      continue;
    }
    const auto sack = std::ranges::find(sacks, address, &Sack::address);
    (sack != sacks.end() ? *sack : sacks.emplace_back(address)).parcels.push_back(parcel);
  }
  for (Sack& sack : sacks) {
    sack.transport = TransportTo(sack.address);
    sack.link = sack.transport->Post(kCallCells, sack.Pack(planned), deadline);
  }
  const absl::Duration sent_at = SteadyNow();
  for (Sack& sack : sacks) {
    const absl::Status status = Await(sack, sent_at, deadline);
    if (status.ok()) continue;
    for (Parcel* parcel : sack.parcels) parcel->status = status;
  }
}

// A server that is stopped or cut off breaks no connection, so only the map tells it from one that
// is slow.
absl::Status Courier::State::Await(Sack& sack, absl::Duration sent_at, Deadline& deadline) {
  RETURN_IF_ERROR(sack.link.status());
  bool moved = false;
  Deadline watched = deadline.WithHook([&] {
    if (SteadyNow() - sent_at >= kMapAgeToWait) {
      const MapHandle map = Recent(kMapAgeToWait, deadline);
      moved = std::ranges::any_of(sack.parcels, [&](const Parcel* parcel) {
        return RouteTo(*map, *parcel) != sack.address;
      });
    }
    return moved || !deadline.Check().ok();
  });
  absl::Status status = sack.transport->Collect(
      *std::move(sack.link), watched, [&](grpc::ByteBuffer& bytes) { return sack.Unpack(bytes); });
  if (status.ok() || absl::IsUnavailable(status)) return status;
  if (!deadline.Check().ok())
    return Prefixed(deadline.Check(), "the server at ", sack.address, ": ");
  if (!IsLost(status)) return status;
  return absl::UnavailableError(absl::StrCat("the server at ", sack.address, " is unavailable: ",
                                             moved ? "it did not answer" : status.message()));
}

Courier::Courier(MapSource& maps, const ClientOptions& options)
    : state_(new State{.maps = maps, .options = options}) {}

Courier::~Courier() = default;

MapSource& Courier::maps() const { return state_->maps; }

absl::Status Courier::Deliver(const v1::ClusterMap& map, std::span<Parcel> parcels,
                              Deadline& deadline) {
  std::vector<Parcel*> open;
  open.reserve(parcels.size());
  const absl::Status late = deadline.Check();
  for (Parcel& parcel : parcels) {
    parcel.answer.Clear();
    parcel.status = late;
    if (late.ok()) open.push_back(&parcel);
  }
  MapHandle latest = state_->maps.Current();
  absl::Duration give_up_at = absl::InfiniteDuration();
  // The first retry is at once, as a pooled link may simply have died while idle.
  for (absl::Duration pause;; pause = std::min(2 * pause + absl::Milliseconds(1), kLongestPause)) {
    state_->Attempt(map, latest->version() > map.version() ? *latest : map, open, deadline);
    for (Parcel* parcel : open) {
      if (parcels.size() > 1 || pause > absl::ZeroDuration()) InsistOnWrite(*parcel);
    }
    std::erase_if(open, [](const Parcel* parcel) {
      return parcel->answer.outdated() || !absl::IsUnavailable(parcel->status);
    });
    if (open.empty()) break;
    give_up_at = std::min(give_up_at, SteadyNow() + state_->options.retry_for);
    if (pause > absl::ZeroDuration() && SteadyNow() >= give_up_at) break;
    if (!deadline.Sleep(pause).ok()) break;
    latest = state_->Recent(kMapAgeToResend, deadline);
    if (!deadline.Check().ok()) break;
    for (Parcel* parcel : open) {
      WithWrite(parcel->call, [](auto& write) {
        if (write.has_write_id()) write.mutable_write_id()->clear_first_attempt();
      });
    }
  }
  for (Parcel* parcel : open) {
    parcel->status =
        absl::IsCancelled(deadline.Check())
            ? deadline.Check()
            : Prefixed(parcel->status, "cell ", parcel->call.cell(), " cannot be reached: ");
  }
  const auto failed = std::ranges::find_if_not(parcels, &absl::Status::ok, &Parcel::status);
  return failed == parcels.end() ? absl::OkStatus() : failed->status;
}

}  // namespace embedserve
