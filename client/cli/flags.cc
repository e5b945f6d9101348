#include "client/cli/flags.h"

#include "absl/flags/commandlineflag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/match.h"

namespace embedserve::cli {

bool FlagIsGiven(const std::string& name) {
  const absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name);
  return flag.CurrentValue() != flag.DefaultValue();
}

absl::Status WithFlagHint(const absl::Status& status, const char* flag) {
  if (!absl::IsAlreadyExists(status) || !absl::StrContains(status.message(), "ask to"))
    return status;
  return absl::AlreadyExistsError(absl::StrCat(status.message(), " (", flag, ")"));
}

absl::StatusOr<v1::Dtype> ChooseDtype(const std::string& value, v1::Dtype otherwise) {
  if (value.empty()) return otherwise;
  return Choose<v1::Dtype>("dtype", value,
                           {{"float32", v1::DTYPE_FLOAT32},
                            {"float16", v1::DTYPE_FLOAT16},
                            {"bfloat16", v1::DTYPE_BFLOAT16},
                            {"int8", v1::DTYPE_INT8},
                            {"int4", v1::DTYPE_INT4}});
}

}  // namespace embedserve::cli
