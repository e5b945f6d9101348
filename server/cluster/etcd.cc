#include "server/cluster/etcd.h"

#include <utility>

#include "client/encoder.h"
#include "proto/status.h"
#include "server/cluster/timing.h"

namespace embedserve::server {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(2);

std::string EndOf(std::string folder) {
  ++folder.back();
  return folder;
}

}  // namespace

Transaction& Transaction::If(const std::string& key, int64_t revision) {
  etcd::Txn::Compare& compare = *message_.add_compares();
  compare.set_target(2);
  compare.set_key(key);
  compare.set_mod_revision(revision);
  return *this;
}

Transaction& Transaction::Put(const std::string& key, const google::protobuf::MessageLite& value,
                              int64_t lease) {
  etcd::Txn::Put& put = *message_.add_changes()->mutable_put();
  put.set_key(key);
  put.set_value(value.SerializeAsString());
  put.set_lease(lease);
  return *this;
}

Transaction& Transaction::Erase(const std::string& key) {
  message_.add_changes()->mutable_erase()->set_key(key);
  return *this;
}

Transaction& Transaction::EraseAll(const std::string& folder) {
  etcd::Range& range = *message_.add_changes()->mutable_erase();
  range.set_key(folder);
  range.set_range_end(EndOf(folder));
  return *this;
}

Etcd::Etcd(const std::vector<std::string>& endpoints, const ClientOptions& options) {
  for (const std::string& endpoint : endpoints) endpoints_.emplace_back(endpoint, options);
}

absl::Status Etcd::Call(absl::string_view path, const google::protobuf::MessageLite& request,
                        google::protobuf::MessageLite& reply, absl::Duration timeout) {
  const auto parse = [&](grpc::ByteBuffer& bytes) {
    return ParseMessage(bytes, reply) ? absl::OkStatus() : absl::InternalError("it is not etcd");
  };
  absl::Status status;
  for (size_t tried = 0; tried < endpoints_.size(); ++tried) {
    size_t index = current_;
    Deadline deadline(timeout, nullptr);
    status = endpoints_[index].Send({path, embedserve::Method::kAttempt}, Encode(request), deadline,
                                    parse);
    if (status.ok()) break;
    current_.compare_exchange_strong(index, (index + 1) % endpoints_.size());
  }
  reachable_ = status.ok();
  return status.ok() ? status : absl::UnavailableError(absl::StrCat("etcd: ", status.message()));
}

absl::StatusOr<etcd::RangeResponse> Etcd::Read(const std::string& key) {
  etcd::Range range;
  range.set_key(key);
  if (key.ends_with('/')) range.set_range_end(EndOf(key));
  etcd::RangeResponse reply;
  RETURN_IF_ERROR(Call("/etcdserverpb.KV/Range", range, reply, kTimeout));
  return reply;
}

absl::StatusOr<std::optional<int64_t>> Etcd::Commit(const Transaction& transaction) {
  etcd::TxnResponse reply;
  RETURN_IF_ERROR(Call("/etcdserverpb.KV/Txn", transaction.message(), reply, kTimeout));
  return reply.succeeded() ? std::optional(reply.header().revision()) : std::nullopt;
}

void Etcd::AwaitChange(const std::string& folder, int64_t revision,
                       const std::function<bool()>& stop) {
  etcd::WatchRequest watch;
  watch.mutable_create()->set_key(folder);
  watch.mutable_create()->set_range_end(EndOf(folder));
  watch.mutable_create()->set_start_revision(revision + 1);
  const size_t index = current_;
  // A member of etcd that is cut off from the others just falls silent.
  Deadline deadline(absl::Seconds(10), [&] { return stop() || current_ != index || !reachable_; });
  bool changed = false;
  const auto on_event = [&](grpc::ByteBuffer& bytes) {
    etcd::WatchResponse reply;
    changed = ParseMessage(bytes, reply) && !reply.created();
    return changed ? absl::AbortedError("") : absl::OkStatus();
  };
  endpoints_[index]
      .Send({"/etcdserverpb.Watch/Watch", embedserve::Method::kAttempt}, Encode(watch), deadline,
            on_event)
      .IgnoreError();
  if (!changed && !stop()) absl::SleepFor(absl::Milliseconds(100));
}

absl::StatusOr<int64_t> Etcd::Grant(absl::Duration ttl) {
  etcd::GrantRequest request;
  request.set_ttl_seconds(absl::ToInt64Seconds(ttl));
  etcd::LeaseResponse reply;
  RETURN_IF_ERROR(Call("/etcdserverpb.Lease/LeaseGrant", request, reply, kTimeout));
  return reply.id();
}

// It leaves time to try another endpoint before the lease ends.
absl::StatusOr<bool> Etcd::Renew(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  etcd::LeaseResponse reply;
  RETURN_IF_ERROR(Call("/etcdserverpb.Lease/LeaseKeepAlive", request, reply, kLeaseTtl / 3));
  return reply.ttl_seconds() > 0;
}

absl::Status Etcd::Revoke(int64_t lease) {
  etcd::LeaseRequest request;
  request.set_id(lease);
  etcd::LeaseResponse reply;
  return Call("/etcdserverpb.Lease/LeaseRevoke", request, reply, kTimeout);
}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(Etcd& etcd) {
  ASSIGN_OR_RETURN(const int64_t id, etcd.Grant(kLeaseTtl));
  return std::unique_ptr<Lease>(new Lease(etcd, id));
}

Lease::Lease(Etcd& etcd, int64_t id) : etcd_(etcd), id_(id) {
  renewal_.emplace(kPulsePeriod, [this] {
    if (!ended_) ended_ = !etcd_.Renew(id_).value_or(true);
  });
}

Lease::~Lease() {
  renewal_.reset();
  if (!ended_ && etcd_.reachable()) etcd_.Revoke(id_).IgnoreError();  // Or else it runs out.
}

}  // namespace embedserve::server
