// What callers may do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "server/rpc/role.h"

namespace embedserve::server {

// Bearer tokens and their roles. No error shows a token.
class Tokens {
 public:
  absl::Status Add(Role role, absl::string_view token);

  bool empty() const { return tokens_.empty(); }
  // The first with the role admin, or empty.
  std::string admin() const;

  // The role that an `authorization` header gives, if any. With no tokens everybody is an admin.
  // Its time tells nothing of the tokens' bytes.
  std::optional<Role> RoleOf(absl::string_view header) const;

 private:
  struct Token {
    Role role;
    std::string secret;
  };

  std::vector<Token> tokens_;
};

// The role that lets a call in, by its method's name. A stream may ask for more for each message.
Role LeastRole(absl::string_view method);

}  // namespace embedserve::server
