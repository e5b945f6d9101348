// Reading the values of flags.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embedserve/v1/tensor.pb.h"
#include "proto/status.h"

namespace embedserve::cli {

// Whether the flag differs from its default.
bool FlagIsGiven(const std::string& name);

// Where the server says to ask for something, this adds the flag that does.
absl::Status WithFlagHint(const absl::Status& status, const char* flag);

// What `value`, given for the flag `name`, stands for.
template <class T>
absl::StatusOr<T> Choose(const char* name, const std::string& value,
                         const std::vector<std::pair<const char*, T>>& choices) {
  std::string listed;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (value == choices[i].first) return choices[i].second;
    absl::StrAppend(&listed,
                    i == 0                   ? ""
                    : i + 1 < choices.size() ? ", "
                                             : " or ",
                    choices[i].first);
  }
  return Invalid("--", name, " is ", value, ", but must be ", listed);
}

// The type of table that --dtype names, or `otherwise` if `value` is empty.
absl::StatusOr<v1::Dtype> ChooseDtype(const std::string& value, v1::Dtype otherwise);

}  // namespace embedserve::cli
