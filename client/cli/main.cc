// embedctl, the operator's tool.
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/connection.h"
#include "client/cli/flags.h"
#include "client/cli/format.h"

ABSL_FLAG(bool, json, false, "tables, status, cluster, bench: print the result as JSON");
ABSL_FLAG(bool, overwrite, false, "Replace an existing snapshot, exported file or vocabulary file");
ABSL_FLAG(bool, replace, false,
          "import: replace the rows of a table that has been written to. quantize: replace a "
          "quantised table");
ABSL_FLAG(std::string, tensor, "",
          "The tensor in a safetensors file. import: needed if several could be the table. "
          "export: `weight` if not given");
ABSL_FLAG(std::string, keys, "",
          "import: the tensor, or .npy file, with a hashed table's keys; or `none`. If not given, "
          "the tensor `keys`, or FILE.keys.npy, if there is one");
ABSL_FLAG(std::string, vocabulary, "", "import: where tokens go; ./TABLE.vocab if not given");
ABSL_FLAG(std::string, dtype, "",
          "float32, float16, bfloat16, int8 or int4, for a new table. If not given, import takes "
          "the file's, quantize int8, and bench float32");
ABSL_FLAG(int, dim, 0,
          "import: values in a row, for a text file that leaves it in doubt. bench: of the tables "
          "to make; 128 if not given");

namespace embedserve::cli {
namespace {

struct Command {
  const char* name;
  std::vector<std::string> operands;
  const char* summary;
  absl::Status (*run)(const Client&, const Arguments&);
  std::vector<std::string> flags;  // Besides those of the connection.
  bool any_operands = false;
};

const std::vector<Command>& Commands() {
  static const std::vector<Command> kCommands = {
      {"tables", {}, "List the tables, with their sizes and devices", ShowTables, {"json"}},
      {"status", {}, "Show the server's state, load, durability and memory", ShowStatus, {"json"}},
      {"health", {}, "Exit with 0 only if the server is serving; needs no token", ShowHealth},
      {"cluster", {}, "Show a cluster's servers, and where its cells are", ShowCluster, {"json"}},
      {"drain", {"ADDRESS"}, "Move all cells off a server of a cluster", Drain, {"undo", "wait"}},
      {"abandon", {"CELL"}, "Give up a lost cell, and the tables in it", Abandon, {"confirm"}},
      {"import",
       {"TABLE", "FILE"},
       "Fill a table from safetensors, .npy, word2vec, GloVe or fastText .vec",
       Import,
       {"tensor", "keys", "dtype", "dim", "vocabulary", "replace", "overwrite"}},
      {"export",
       {"TABLE", "FILE"},
       "Write a table to a .safetensors or .npy file",
       Export,
       {"tensor", "overwrite"}},
      {"quantize",
       {"TABLE", "INTO"},
       "Make a frozen int8 or int4 copy of a table",
       Quantize,
       {"dtype", "replace"}},
      {"snapshot", {"NAME"}, "Save all tables on the server", CreateSnapshot, {"overwrite"}},
      {"restore", {"NAME"}, "Replace all tables with a snapshot's", RestoreSnapshot},
      {"snapshots", {}, "List the snapshots", ShowSnapshots},
      {"delete-snapshot", {"NAME"}, "Delete a snapshot", DeleteSnapshot},
      {"bench",
       {"[TABLE...]"},
       "Measure throughput and latency, on temporary tables if none is named",
       Bench,
       {"op", "pooling", "batch", "ids_per_bag", "ids", "clients", "rate", "duration", "warmup",
        "json", "modify", "dlrm", "tables", "rows", "hashed", "optimizer", "dim", "dtype"},
       true},
  };
  return kCommands;
}

std::string Synopsis(const Command& command) {
  std::string text = command.name;
  for (const std::string& operand : command.operands) absl::StrAppend(&text, " ", operand);
  return text;
}

std::string Usage() {
  std::vector<std::vector<std::string>> lines;
  for (const Command& command : Commands())
    lines.push_back({"", Synopsis(command), command.summary});
  return absl::StrCat(
      "operates an embedserve server.\n\nUsage: embedctl [--server=HOST:PORT] COMMAND\n\n",
      FormatColumns(lines, "lll"),
      "\n--help lists the flags. The token, if the server has one, is read from EMBEDSERVE_TOKEN.");
}

int Misused(const std::string& problem) {
  std::cerr << "embedctl: " << problem << "\n\nembedctl " << Usage() << "\n";
  return 2;
}

int Failed(const absl::Status& status) {
  std::cerr << "embedctl: " << status.message() << "\n" << ConnectionHint(status);
  return 1;
}

// A flag that was given, but is for other commands only, or else nothing.
std::string StrayFlag(const Command& command) {
  for (const Command& other : Commands()) {
    for (const std::string& name : other.flags) {
      if (FlagIsGiven(name) && std::ranges::count(command.flags, name) == 0) return name;
    }
  }
  return "";
}

int Run(std::span<const std::string> words) {
  if (words.empty()) return Misused("no command given");
  const auto command = std::ranges::find(Commands(), words[0], &Command::name);
  if (command == Commands().end()) return Misused("there is no command '" + words[0] + "'");
  if (!command->any_operands && words.size() - 1 != command->operands.size()) {
    return Misused("expected: embedctl " + Synopsis(*command));
  }
  if (const std::string flag = StrayFlag(*command); !flag.empty()) {
    return Misused(words[0] + " does not take --" + flag);
  }
  const absl::StatusOr<std::function<Client()>> connect = ReadConnection();
  if (!connect.ok()) return Failed(connect.status());
  const Arguments arguments = {.operands = words.subspan(1),
                               .json = absl::GetFlag(FLAGS_json),
                               .overwrite = absl::GetFlag(FLAGS_overwrite),
                               .replace = absl::GetFlag(FLAGS_replace),
                               .tensor = absl::GetFlag(FLAGS_tensor),
                               .keys = absl::GetFlag(FLAGS_keys),
                               .vocabulary = absl::GetFlag(FLAGS_vocabulary),
                               .dtype = absl::GetFlag(FLAGS_dtype),
                               .dim = absl::GetFlag(FLAGS_dim),
                               .connect = *connect};
  const absl::Status status = command->run(arguments.connect(), arguments);
  return status.ok() ? 0 : Failed(status);
}

}  // namespace
}  // namespace embedserve::cli

int main(int argc, char** argv) {
  absl::FlagsUsageConfig config;
  config.contains_help_flags = [](absl::string_view file) {
    return absl::StrContains(file, "cli/");
  };
  config.normalize_filename = [](absl::string_view file) {
    return std::string(file.substr(std::min(file.rfind("client/"), file.size())));
  };
  config.version_string = [] { return "embedctl " EMBEDSERVE_VERSION "\n"; };
  absl::SetFlagsUsageConfig(config);
  absl::SetProgramUsageMessage(embedserve::cli::Usage());
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  return embedserve::cli::Run(std::vector<std::string>(words.begin() + 1, words.end()));
}
