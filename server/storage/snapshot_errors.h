// Refusals that a lone server and a cluster share.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "embedserve/v1/service.pb.h"
#include "server/tables/values.h"

namespace embedserve::server {

inline absl::Status NoSuchSnapshot(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("snapshot ", Quoted(name), " does not exist"));
}

inline absl::Status SnapshotExists(const std::string& name) {
  return absl::AlreadyExistsError(absl::StrCat(
      "snapshot ", Quoted(name), " exists; choose another name, or ask to overwrite it"));
}

inline absl::Status CheckSameSnapshot(const v1::RestoreSnapshotRequest& request,
                                      const v1::Snapshot& found) {
  if (!request.has_id() || request.id() == found.id()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "snapshot ", Quoted(request.name()), " has been overwritten by another of that name"));
}

}  // namespace embedserve::server
