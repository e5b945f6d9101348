// Addresses and secrets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace embedserve::server {

// Whether only this machine can reach `address`, which is HOST:PORT.
absl::StatusOr<bool> IsLoopback(absl::string_view address);

absl::Status CannotListen(absl::string_view address);

// The token in `file`. If there is none, a random one is first stored there, for its owner alone.
absl::StatusOr<std::string> LoadOrMakeToken(const std::filesystem::path& file);

// From the system's source of secrets.
absl::StatusOr<uint64_t> UnguessableId();

// Its time tells nothing of their bytes.
bool SameSecret(absl::string_view given, absl::string_view secret);

}  // namespace embedserve::server
