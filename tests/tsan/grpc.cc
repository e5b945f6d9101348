// Tells ThreadSanitizer what the system's gRPC promises, and no more: an operation starts before
// its tag leaves the queue, and a slice is made before it is released.
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

#include <memory>

#include "tests/tsan/next.h"

#define REAL(function, ...)                                                              \
  [&] {                                                                                  \
    static auto* const kReal = embedserve::testing::Next<decltype(function)>(#function); \
    return kReal(__VA_ARGS__);                                                           \
  }()

namespace {

grpc_event Arrived(grpc_event event) {
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

struct Loan {
  void (*destroy)(void*);
  void* user_data;
};

}  // namespace

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  __tsan_release(tag);
  return REAL(grpc_call_start_batch, call, ops, nops, tag, reserved);
}

grpc_call_error grpc_server_request_registered_call(grpc_server* server, void* registered_method,
                                                    grpc_call** call, gpr_timespec* deadline,
                                                    grpc_metadata_array* request_metadata,
                                                    grpc_byte_buffer** optional_payload,
                                                    grpc_completion_queue* cq_bound_to_call,
                                                    grpc_completion_queue* cq_for_notification,
                                                    void* tag_new) {
  __tsan_release(tag_new);
  return REAL(grpc_server_request_registered_call, server, registered_method, call, deadline,
              request_metadata, optional_payload, cq_bound_to_call, cq_for_notification, tag_new);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  return Arrived(REAL(grpc_completion_queue_next, cq, deadline, reserved));
}

grpc_slice grpc_slice_new_with_user_data(void* p, size_t len, void (*destroy)(void*),
                                         void* user_data) {
  auto* loan = new Loan{destroy, user_data};
  __tsan_release(loan);
  const auto give_back = [](void* held) {
    __tsan_acquire(held);
    const std::unique_ptr<Loan> ended(static_cast<Loan*>(held));
    ended->destroy(ended->user_data);
  };
  return REAL(grpc_slice_new_with_user_data, p, len, give_back, loan);
}

extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }

// Those libraries call malloc and memcpy, which it sees, under locks that it does not see. So
// do others for them, and the stack then lacks gRPC's frames.
extern "C" const char* __tsan_default_suppressions() {
  return "race:libgrpc.so\n"
         "race:libgrpc++.so\n"
         "race:libgpr.so\n"
         "called_from_lib:libabsl_cord.so\n"
         "called_from_lib:libabsl_cord_internal.so\n"
         "called_from_lib:libabsl_graphcycles_internal.so\n"
         "called_from_lib:libabsl_malloc_internal.so\n"
         "called_from_lib:libabsl_random_internal_pool_urbg.so\n"
         "called_from_lib:libabsl_status.so\n"
         "called_from_lib:libabsl_time.so\n"
         "called_from_lib:libabsl_time_zone.so\n"
         "called_from_lib:libcrypto.so\n"
         "called_from_lib:libssl.so\n"
         "called_from_lib:libupb.so\n";
}
