#include "client/python/native/interpreter.h"

#include <unistd.h>

namespace embedserve::python {

void Raise(const absl::Status& status) {
  // The message may quote a client's bytes, cut anywhere.
  const nb::bytes message(status.message().data(), status.message().size());
  const nb::object error = nb::module_::import_("embedserve.errors")
                               .attr("from_status")(absl::StatusCodeToString(status.code()).c_str(),
                                                    message.attr("decode")("utf-8", "replace"));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

absl::Status BlockingCall::InPython(const std::function<void()>& callback) {
  if (!thrown_) {
    Lock();
    try {
      callback();
    } catch (const std::exception&) {
      thrown_ = std::current_exception();
    }
    Unlock();
  }
  return thrown_ ? absl::CancelledError("the caller was interrupted") : absl::OkStatus();
}

absl::Status BlockingCall::CheckSignals() {
  return InPython([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void BlockingCall::Unlock() { thread_ = PyEval_SaveThread(); }

void BlockingCall::Lock() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is exiting, and ends a daemon thread by unwinding it, which would abort the process.
    while (true) pause();
  }
}

}  // namespace embedserve::python
