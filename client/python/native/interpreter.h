// Leaving and re-entering Python: its lock, its signals and its exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <utility>

#include "absl/status/statusor.h"
#include "embedserve/options.h"

namespace embedserve::python {

namespace nb = nanobind;

// Throws the embedserve.Error for `status`. Needs the GIL.
[[noreturn]] void Raise(const absl::Status& status);

// One blocking call. Only the thread that makes it may use it.
class BlockingCall {
 public:
  // Runs `call(options)` without the GIL, and returns its value or throws. A signal handler that
  // raises, as Ctrl-C's does, cancels it.
  template <class Call>
  auto Run(const Call& call) {
    const CallOptions options = {.interrupted = [this] { return !CheckSignals().ok(); }};
    Unlock();
    decltype(call(options)) result;
    try {
      result = call(options);
    } catch (const std::exception&) {
      thrown_ = std::current_exception();
    }
    Lock();
    if (thrown_) std::rethrow_exception(thrown_);
    return Unwrap(std::move(result));
  }

  // From within the call, runs `callback` with the GIL. Run throws whatever it throws.
  absl::Status InPython(const std::function<void()>& callback);

 private:
  static void Unwrap(const absl::Status& status) {
    if (!status.ok()) Raise(status);
  }
  template <class T>
  static T Unwrap(absl::StatusOr<T> result) {
    Unwrap(result.status());
    return *std::move(result);
  }

  absl::Status CheckSignals();
  void Unlock();
  void Lock();

  PyThreadState* thread_ = nullptr;
  std::exception_ptr thrown_;
};

}  // namespace embedserve::python
