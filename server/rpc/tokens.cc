#include "server/rpc/tokens.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "proto/status.h"
#include "server/rpc/access.h"

namespace embedserve::server {

absl::Status Tokens::Add(Role role, absl::string_view token) {
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isprint)) {
    return Invalid("a token has a character that is not printable ASCII, which no caller can send");
  }
  for (const Token& known : tokens_) {
    if (known.secret == token && known.role != role) {
      return Invalid("a token has both the roles ", NameOf(known.role), " and ", NameOf(role));
    }
  }
  tokens_.push_back({role, std::string(token)});
  return absl::OkStatus();
}

std::string Tokens::admin() const {
  const auto found = std::ranges::find(tokens_, Role::kAdmin, &Token::role);
  return found == tokens_.end() ? "" : found->secret;
}

std::optional<Role> Tokens::RoleOf(absl::string_view header) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (tokens_.empty()) return Role::kAdmin;
  if (!absl::StartsWithIgnoreCase(header, kScheme)) return std::nullopt;
  const absl::string_view given = absl::StripAsciiWhitespace(header.substr(kScheme.size()));
  std::optional<Role> role;
  for (const Token& token : tokens_) {
    if (SameSecret(given, token.secret)) role = token.role;
  }
  return role;
}

Role LeastRole(absl::string_view method) {
  constexpr absl::string_view kReads[] = {
      "BatchSample", "CallCells",     "DescribeCluster", "Exchange", "GetMap", "GetStatus",
      "GetTable",    "ListSnapshots", "ListTables",      "Lookup",   "Sample", "Scan"};
  constexpr absl::string_view kWrites[] = {
      "BatchUpsert", "CommitStep", "CreateTable",        "Erase",
      "MeasureStep", "Push",       "SetSamplingWeights", "Upsert"};
  if (absl::c_linear_search(kReads, method)) return Role::kRead;
  return absl::c_linear_search(kWrites, method) ? Role::kWrite : Role::kAdmin;
}

}  // namespace embedserve::server
