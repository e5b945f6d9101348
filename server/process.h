#pragma once

#include <malloc.h>

#include <algorithm>

#include "absl/synchronization/mutex.h"

namespace embedserve::server {

// Process-wide settings, for our own programs to make at start-up. `idle_bytes` is about how much
// freed memory each of glibc's arenas may keep.
inline void TuneProcess(int cores, int idle_bytes = 128 << 20) {
  // gRPC allocates and frees its receive buffers all the time. By default glibc gives that memory
  // back to the kernel at once, and faulting it in again halves the throughput of large calls.
  mallopt(M_MMAP_THRESHOLD, idle_bytes / 4);
  mallopt(M_TRIM_THRESHOLD, idle_bytes);
  mallopt(M_TOP_PAD, idle_bytes / 8);
  // Calls move from thread to thread. With an arena each, all would come to keep that much.
  mallopt(M_ARENA_MAX, std::clamp(cores / 2, 1, 8));
  // Some distributions build Abseil with this debugging aid on, at a cost to every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

// Called now and then, this keeps a burst from adding to resident memory for good.
inline void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace embedserve::server
