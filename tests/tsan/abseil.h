// For functions that stand in front of those of the system's Abseil.
#pragma once

#include <string>

#include "absl/base/config.h"
#include "tests/tsan/next.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define QUOTED_NOW(word) #word
#define QUOTED(word) QUOTED_NOW(word)
// Calls the library's function. A class's name in a symbol follows that of Abseil's namespace.
#define REAL(Result, symbol, ...)                                                        \
  [](auto... arguments) {                                                                \
    static const auto kReal = embedserve::testing::Next<Result(decltype(arguments)...)>( \
        embedserve::testing::Symbol(symbol));                                            \
    return kReal(arguments...);                                                          \
  }(__VA_ARGS__)

namespace embedserve::testing {

inline std::string Symbol(std::string symbol) {
  const std::string inner = QUOTED(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  return symbol.replace(symbol.find('*'), 1, "4absl" + std::to_string(inner.size()) + inner);
}

}  // namespace embedserve::testing
