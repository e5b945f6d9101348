#pragma once

#include <malloc.h>

#include "absl/synchronization/mutex.h"

namespace embedserve::server {

// Process-wide settings, for our own programs to make at start-up.
inline void TuneProcess() {
  // gRPC allocates and frees its receive buffers all the time. By default glibc gives that memory
  // back to the kernel at once, and faulting it in again halves the throughput of large calls.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  // Some distributions build Abseil with this debugging aid on, at a cost to every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

}  // namespace embedserve::server
