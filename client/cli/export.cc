// embedctl export.
#include <functional>
#include <iostream>
#include <memory>
#include <string_view>

#include "absl/strings/match.h"
#include "client/cli/commands.h"
#include "client/cli/format.h"
#include "client/cli/formats/npy.h"
#include "client/cli/formats/safetensors.h"
#include "client/cli/interrupt.h"
#include "client/cli/output_file.h"
#include "client/cli/progress.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve::cli {
namespace {

absl::Status Changed(const v1::Table& table) {
  return absl::AbortedError(absl::StrCat(
      "table ", table.name(), " changed during the export, so no file was written. Pause its ",
      "writers, or restore a snapshot on another server and export from there"));
}

// Scans `table` as its dtype says, into `file` unless that is null. Returns a hash of the values.
absl::StatusOr<size_t> Download(const Client& client, const v1::Table& table, OutputFile* file) {
  Progress progress(file != nullptr ? "Exporting" : "Checking", table.rows());
  size_t hash = 0;
  int64_t missing = table.rows() * table.dim();
  const auto consume = [&](const ScanResult& page) -> absl::Status {
    missing -= page.rows.size();
    if (missing < 0) return Changed(table);
    const std::string_view bytes(static_cast<const char*>(page.rows.data()),
                                 page.rows.size() * ElementSize(table.dtype()));
    hash = hash * 31 + std::hash<std::string_view>()(bytes);
    progress.Advance(page.ids.size());
    return file != nullptr ? file->Append({bytes.data(), bytes.size()}) : absl::OkStatus();
  };
  RETURN_IF_ERROR(
      client.Scan({.tables = {table.name()}, .dtype = table.dtype(), .consume = consume},
                  {.interrupted = Interrupted}));
  if (missing != 0) return Changed(table);
  return hash;
}

// `info` and `server` are from before the scan that gave `hash`.
absl::Status CheckUnchanged(const Client& client, const v1::GetStatusResponse& server,
                            const v1::TableInfo& info, const v1::Table& scanned, size_t hash) {
  ASSIGN_OR_RETURN(const v1::TableInfo now, client.GetTable(scanned.name()));
  if (now.step() != info.step() ||
      now.definition().SerializeAsString() != info.definition().SerializeAsString()) {
    return Changed(scanned);
  }
  ASSIGN_OR_RETURN(const v1::GetStatusResponse server_now, client.GetStatus());
  if (server_now.writes() == server.writes()) return absl::OkStatus();
  // Some table was written to, and an upsert leaves no trace in the step. Only the values can tell.
  ASSIGN_OR_RETURN(const size_t hash_now, Download(client, scanned, nullptr));
  return hash_now == hash ? absl::OkStatus() : Changed(scanned);
}

}  // namespace

absl::Status Export(const Client& client, const Arguments& arguments) {
  const std::string& path = arguments.operands[1];
  const bool npy = absl::EndsWithIgnoreCase(path, ".npy");
  if (!npy && !absl::EndsWithIgnoreCase(path, ".safetensors")) {
    return Invalid(path, " must end in .safetensors or .npy, which chooses the format");
  }
  if (npy && !arguments.tensor.empty()) return Invalid("--tensor is for safetensors, not ", path);

  ASSIGN_OR_RETURN(const v1::GetStatusResponse server, client.GetStatus());
  ASSIGN_OR_RETURN(const v1::TableInfo info, client.GetTable(arguments.operands[0]));
  v1::Table table = info.definition();
  if (!table.has_rows()) return Invalid("table ", table.name(), " is hashed, so is not a matrix");
  const bool widened = npy && table.dtype() == v1::DTYPE_BFLOAT16;
  if (widened) table.set_dtype(v1::DTYPE_FLOAT32);
  const std::string tensor = arguments.tensor.empty() ? "weight" : arguments.tensor;
  ASSIGN_OR_RETURN(
      const std::string header,
      npy ? absl::StatusOr<std::string>(
                formats::NpyHeader(table.dtype(), table.rows(), table.dim()))
          : formats::SafetensorsHeader(tensor, table.dtype(), table.rows(), table.dim()));

  CatchInterrupts();
  ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path, arguments.overwrite));
  RETURN_IF_ERROR(file->Append(header));
  ASSIGN_OR_RETURN(const size_t hash, Download(client, table, file.get()));
  RETURN_IF_ERROR(CheckUnchanged(client, server, info, table, hash));
  RETURN_IF_ERROR(file->Publish());
  std::cout << "Exported " << table.name() << " to " << path << ": " << FormatShape(table)
            << (widened ? ", widened exactly from bfloat16" : "")
            << (npy ? "" : ", as tensor \"" + tensor + "\"") << ".\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
