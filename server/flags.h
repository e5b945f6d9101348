// The settings that size and place a server.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/batching/batcher.h"
#include "server/rpc/server.h"
#include "server/storage/store.h"
#include "server/tables/shards.h"

namespace embedserve::server {

struct Settings {
  int cores = 0;
  int idle_bytes = 0;  // For TuneProcess.
  std::string devices;
  ShardOptions shards;
  BatcherOptions reads;
  StoreOptions storage;
  ServerOptions server;  // Less its tokens and TLS, which are security.h's.
};

// Checks the flags, and fills in what depends on the machine.
absl::StatusOr<Settings> ReadSettings();

}  // namespace embedserve::server
