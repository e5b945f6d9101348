#include "server/cluster/shipper.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "proto/random_id.h"

namespace embedserve::server {
namespace {

using Request = peer::Request;

constexpr size_t kMessageBytes = 16 << 20;
// A backup that needs longer for a message is dropped, and catches up by itself.
constexpr absl::Duration kPatience = absl::Seconds(30);

}  // namespace

Shipper::Shipper(Peers& peers, std::string address, Request header, const Store& store,
                 std::function<bool()> give_up)
    : peers_(peers),
      address_(std::move(address)),
      header_(std::move(header)),
      store_(store),
      give_up_(std::move(give_up)) {}

absl::StatusOr<peer::Response> Shipper::Ask(int kind, WireMessage body, absl::Duration timeout) {
  Request header = header_;
  header.set_session(session_);
  WireMessage request(header);
  request.AddMessage(kind, std::move(body));
  Deadline deadline(timeout, give_up_);
  return peers_.Ask(address_, std::move(request), deadline);
}

absl::StatusOr<Mark> Shipper::Greet() {
  parts_ = {};
  const absl::MutexLock lock(&uploading_);
  session_ = RandomId();
  ASSIGN_OR_RETURN(const peer::Response copy, Ask(Request::kHelloFieldNumber, {}, kPatience));
  snapshots_.clear();
  for (const v1::Snapshot& snapshot : copy.snapshots()) {
    if (snapshot.name() != kTransitSnapshot) snapshots_[snapshot.id()] = snapshot.name();
  }
  return Mark::Of(copy.mark());
}

absl::Status Shipper::Add(std::span<const std::byte> payload, int64_t unix_micros,
                          std::shared_ptr<const void> owner) {
  if (owner == nullptr) {
    const auto copy = std::make_shared<std::vector<std::byte>>(payload.begin(), payload.end());
    payload = *copy;
    owner = copy;
  }
  while (!payload.empty()) {
    const size_t size = std::min(payload.size(), kMessageBytes);
    Request::Part header;
    if (size == payload.size()) header.set_unix_micros(unix_micros);
    WireMessage part(header);
    part.AddTensor(Request::Part::kBytesFieldNumber, {}, payload.data(), size, owner);
    parts_.AddMessage(Request::Append::kPartsFieldNumber, std::move(part));
    payload = payload.subspan(size);
    if (parts_.size() >= kMessageBytes) RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::Status Shipper::Flush(bool even_if_empty) {
  if (parts_.size() == 0 && !even_if_empty) return absl::OkStatus();
  return Ask(Request::kAppendFieldNumber, std::exchange(parts_, {}), kPatience).status();
}

absl::Status Shipper::Upload(const std::string& name, File& file) {
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  Request::Upload upload;
  upload.set_name(name);
  while (!upload.last()) {
    const auto bytes = std::make_shared<std::vector<std::byte>>(
        std::min<int64_t>(size - upload.offset(), kMessageBytes));
    RETURN_IF_ERROR(file.Read(upload.offset(), *bytes));
    upload.set_last(upload.offset() + std::ssize(*bytes) == size);
    WireMessage body(upload);
    body.AddTensor(Request::Upload::kBytesFieldNumber, {}, bytes->data(), bytes->size(), bytes);
    const absl::Duration timeout = upload.last() ? absl::InfiniteDuration() : kPatience;
    RETURN_IF_ERROR(Ask(Request::kUploadFieldNumber, std::move(body), timeout).status());
    upload.set_offset(upload.offset() + std::ssize(*bytes));
  }
  return absl::OkStatus();
}

absl::Status Shipper::Install(const Backlog& backlog) {
  const absl::MutexLock lock(&uploading_);
  Request::Install install;
  *install.mutable_origin() = backlog.root();
  // After a snapshot or a restore, the checkpoint is a file that a backup has.
  if (const auto held = snapshots_.find(backlog.root().checkpoint()); held != snapshots_.end()) {
    install.set_snapshot(held->second);
  } else if (backlog.checkpoint()) {
    ASSIGN_OR_RETURN(const auto file,
                     PosixFileSystem().Open(*backlog.checkpoint(), FileSystem::Mode::kRead));
    RETURN_IF_ERROR(Upload(kTransitSnapshot, *file));
    install.set_snapshot(kTransitSnapshot);
  }
  return Ask(Request::kInstallFieldNumber, WireMessage(install), absl::InfiniteDuration()).status();
}

absl::StatusOr<std::vector<v1::Snapshot>> Shipper::MissingSnapshots() {
  ASSIGN_OR_RETURN(const v1::ListSnapshotsResponse own, store_.ListSnapshots());
  std::vector<v1::Snapshot> missing;
  const absl::MutexLock lock(&uploading_);
  for (const v1::Snapshot& snapshot : own.snapshots()) {
    const bool sound = snapshot.bytes() > 0 && snapshot.name() != kTransitSnapshot;
    if (sound && !snapshots_.contains(snapshot.id()) && !damaged_.contains(snapshot.id()))
      missing.push_back(snapshot);
  }
  return missing;
}

absl::Status Shipper::SendSnapshots() {
  ASSIGN_OR_RETURN(const std::vector<v1::Snapshot> missing, MissingSnapshots());
  const absl::MutexLock lock(&uploading_);
  for (const v1::Snapshot& snapshot : missing) {
    const absl::StatusOr<SnapshotReader> reader = store_.OpenSnapshot(snapshot.name());
    if (!reader.ok() || snapshots_.contains(snapshot.id())) continue;  // Deleted, or sent, by now.
    const absl::Status sent = Upload(snapshot.name(), reader->file());
    if (sent.ok()) {
      snapshots_[snapshot.id()] = snapshot.name();
      continue;
    }
    // A damaged snapshot must not keep the cell from having a backup.
    const absl::Status own = give_up_() ? absl::OkStatus() : reader->Verify();
    if (!absl::IsDataLoss(own)) return sent;
    spdlog::error("{}", std::string(own.message()));
    damaged_.insert(snapshot.id());
  }
  return absl::OkStatus();
}

}  // namespace embedserve::server
