// The subcommands of embedctl.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "embedserve/client.h"

namespace embedserve::cli {

// What follows a command's name. main.cc describes the flags.
struct Arguments {
  std::span<const std::string> operands;
  bool json = false;
  bool overwrite = false;
  bool replace = false;
  std::string tensor;
  std::string keys;
  std::string vocabulary;
  std::string dtype;
  int dim = 0;
  // Makes another client of the same server, with connections of its own.
  std::function<Client()> connect;
};

// Each prints its result to standard output.
absl::Status ShowTables(const Client& client, const Arguments& arguments);
absl::Status ShowStatus(const Client& client, const Arguments& arguments);
absl::Status ShowHealth(const Client& client, const Arguments& arguments);
absl::Status ShowCluster(const Client& client, const Arguments& arguments);
absl::Status Drain(const Client& client, const Arguments& arguments);
absl::Status Abandon(const Client& client, const Arguments& arguments);
absl::Status Import(const Client& client, const Arguments& arguments);
absl::Status Export(const Client& client, const Arguments& arguments);
absl::Status Quantize(const Client& client, const Arguments& arguments);
absl::Status Bench(const Client& client, const Arguments& arguments);
absl::Status CreateSnapshot(const Client& client, const Arguments& arguments);
absl::Status RestoreSnapshot(const Client& client, const Arguments& arguments);
absl::Status ShowSnapshots(const Client& client, const Arguments& arguments);
absl::Status DeleteSnapshot(const Client& client, const Arguments& arguments);

}  // namespace embedserve::cli
