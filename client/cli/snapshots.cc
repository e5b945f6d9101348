// The commands for snapshots.
#include <iostream>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/format.h"
#include "proto/status.h"

namespace embedserve::cli {
namespace {

std::string CreationTime(const v1::Snapshot& snapshot) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC",
                          absl::FromUnixMicros(snapshot.created_unix_micros()),
                          absl::UTCTimeZone());
}

std::string Describe(const v1::Snapshot& snapshot) {
  return absl::StrCat(snapshot.name(), " of ", CreationTime(snapshot), ": ",
                      FormatCount(snapshot.steps_size(), "table"), ", ",
                      FormatBytes(snapshot.bytes()));
}

}  // namespace

absl::Status CreateSnapshot(const Client& client, const Arguments& arguments) {
  const auto snapshot = client.CreateSnapshot(arguments.operands[0], arguments.overwrite);
  RETURN_IF_ERROR(WithFlagHint(snapshot.status(), "--overwrite"));
  std::cout << "Saved " << Describe(*snapshot) << ".\n";
  return absl::OkStatus();
}

absl::Status RestoreSnapshot(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::Snapshot snapshot, client.RestoreSnapshot(arguments.operands[0]));
  std::cout << "Restored " << Describe(snapshot) << ".\n";
  return absl::OkStatus();
}

absl::Status ShowSnapshots(const Client& client, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const std::vector<v1::Snapshot> snapshots, client.ListSnapshots());
  std::vector<std::vector<std::string>> lines = {{"NAME", "CREATED", "TABLES", "SIZE"}};
  for (const v1::Snapshot& snapshot : snapshots) {
    if (snapshot.bytes() == 0) {
      lines.push_back({snapshot.name(), "damaged"});
    } else {
      lines.push_back({snapshot.name(), CreationTime(snapshot), FormatCount(snapshot.steps_size()),
                       FormatBytes(snapshot.bytes())});
    }
  }
  std::cout << (snapshots.empty() ? "No snapshots.\n" : FormatColumns(lines, "llrr"));
  return absl::OkStatus();
}

absl::Status DeleteSnapshot(const Client& client, const Arguments& arguments) {
  RETURN_IF_ERROR(client.DeleteSnapshot(arguments.operands[0]));
  std::cout << "Deleted " << arguments.operands[0] << ".\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
