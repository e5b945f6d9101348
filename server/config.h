// Where settings come from: the command line, then EMBEDSERVE_* variables, then the file.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/config_file.h"

namespace embedserve::server {

class Config {
 public:
  // Sets the flags. It exits on --help, on --version and on a flag that it cannot parse.
  absl::Status Load(std::span<char*> arguments);

  const std::vector<DeclaredTable>& tables() const { return tables_; }

  // The failure's message, which also says where the flags in it were set, unless as flags.
  std::string Explain(const absl::Status& failure) const;

 private:
  struct Origin {
    std::string place;
    std::string value;
  };

  absl::Status LoadFile();
  absl::Status LoadVariables();
  absl::Status Set(const std::string& name, const std::string& value, const std::string& place);

  std::vector<DeclaredTable> tables_;
  std::map<std::string, Origin> origins_;  // By flag.
};

}  // namespace embedserve::server
