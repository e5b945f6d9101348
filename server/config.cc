#include "server/config.h"

#include <cstdlib>
#include <utility>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "proto/status.h"

ABSL_FLAG(std::string, config, "", "A YAML file with any of these settings, and tables to create.");

namespace embedserve::server {
namespace {

// Libraries have flags too.
bool IsOurs(absl::string_view file) { return absl::StrContains(file, "server/"); }

// A command line can be read by every user of the machine.
bool IsSecret(const absl::CommandLineFlag& flag) {
  return absl::StartsWith(flag.Help(), "Secret.");
}

std::string VariableOf(absl::string_view flag) {
  return "EMBEDSERVE_" + absl::AsciiStrToUpper(flag);
}

std::string FromVariable(absl::string_view flag) {
  const char* value = std::getenv(VariableOf(flag).c_str());
  return value == nullptr ? "" : std::string(absl::StripAsciiWhitespace(value));
}

absl::Status ParseCommandLine(std::span<char*> arguments) {
  const std::vector<char*> rest =
      absl::ParseCommandLine(static_cast<int>(arguments.size()), arguments.data());
  if (rest.size() == 1) return absl::OkStatus();
  return Invalid("unexpected argument \"", rest[1], "\"; see --help");
}

}  // namespace

absl::Status Config::Load(std::span<char*> arguments) {
  absl::SetProgramUsageMessage(
      "serves embedding tables over gRPC.\n\nEach flag, such as --data_dir, can also be a "
      "variable, "
      "EMBEDSERVE_DATA_DIR, or a key in the --config file,\ndata_dir. The first of these three "
      "counts. A secret cannot be a flag.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = IsOurs;
  usage.version_string = [] { return "embedserve " EMBEDSERVE_VERSION "\n"; };
  absl::SetFlagsUsageConfig(usage);

  RETURN_IF_ERROR(ParseCommandLine(arguments));
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (IsSecret(*flag) && !flag->CurrentValue().empty()) {
      return Invalid("other users can see a flag, so set ", VariableOf(name), " instead of --",
                     name);
    }
  }
  absl::Status loaded = LoadFile();
  loaded.Update(LoadVariables());  // Even after a failure, since they say how to log it.
  RETURN_IF_ERROR(ParseCommandLine(arguments));  // Again, so that it has the last word.
  std::erase_if(origins_, [](const auto& origin) {
    return absl::FindCommandLineFlag(origin.first)->CurrentValue() != origin.second.value;
  });
  return loaded;
}

absl::Status Config::LoadFile() {
  std::string path = absl::GetFlag(FLAGS_config);
  if (path.empty()) path = FromVariable("config");
  if (path.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(ConfigFile file, ConfigFile::Read(path));
  for (const auto& [place, key, value] : file.entries) {
    const absl::CommandLineFlag* flag = absl::FindCommandLineFlag(key);
    if (flag == nullptr || !IsOurs(flag->Filename()) || key == "config") {
      return Invalid(place, ": ", key, " is no setting; see --help");
    }
    RETURN_IF_ERROR(Set(key, value, absl::StrCat(place, ": ", key)));
  }
  tables_ = std::move(file.tables);
  return absl::OkStatus();
}

absl::Status Config::LoadVariables() {
  absl::Status status;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    const std::string value = FromVariable(name);
    if (!IsOurs(flag->Filename())) continue;
    // With this slip a server on loopback would stay open.
    const absl::string_view singular = absl::StripSuffix(name, "s");
    if (value.empty() && IsSecret(*flag) && !FromVariable(singular).empty()) {
      status.Update(Invalid(VariableOf(singular), " is no setting, but ", VariableOf(name), " is"));
    }
    if (value.empty()) continue;
    status.Update(Set(std::string(name), value, VariableOf(name)));
  }
  return status;
}

absl::Status Config::Set(const std::string& name, const std::string& value,
                         const std::string& place) {
  absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name);
  std::string error;
  // Secrets are strings, which always parse, so the error shows none.
  if (!flag.ParseFrom(value, &error)) {
    return Invalid(place, ": ", error,
                   flag.IsOfType<absl::Duration>() ? "; a time has a unit, as in 8s" : "");
  }
  origins_[name] = {place, flag.CurrentValue()};
  return absl::OkStatus();
}

std::string Config::Explain(const absl::Status& failure) const {
  std::string message(failure.message());
  for (absl::string_view word : absl::StrSplit(failure.message(), absl::ByAnyChar(" ,:;="))) {
    if (!absl::ConsumePrefix(&word, "--")) continue;
    if (const auto origin = origins_.find(std::string(word)); origin != origins_.end()) {
      absl::StrAppend(&message, " (from ", origin->second.place, ")");
    }
  }
  return message;
}

}  // namespace embedserve::server
