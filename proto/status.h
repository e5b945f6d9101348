// Early returns and error constructors for absl::Status.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                           \
  do {                                                        \
    if (absl::Status failure = (expression); !failure.ok()) { \
      return failure;                                         \
    }                                                         \
  } while (false)

#define EMBEDSERVE_PASTE_NOW(a, b) a##b
#define EMBEDSERVE_PASTE(a, b) EMBEDSERVE_PASTE_NOW(a, b)
#define EMBEDSERVE_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                   \
  if (!(result).ok()) return std::move(result).status();        \
  target = *std::move(result)  // NOLINT(bugprone-macro-parentheses): may be a declaration.
#define ASSIGN_OR_RETURN(target, expression) \
  EMBEDSERVE_ASSIGN_OR_RETURN(EMBEDSERVE_PASTE(result_, __LINE__), target, expression)

namespace embedserve {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <class... Parts>
absl::Status Exhausted(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat(parts...));
}

// `status` with the parts put before its message, unless it is OK.
template <class... Parts>
absl::Status Prefixed(const absl::Status& status, const Parts&... parts) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(parts..., status.message())};
}

}  // namespace embedserve
