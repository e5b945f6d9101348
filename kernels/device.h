// The seam between the server and a compute back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/jobs.h"

namespace embedserve::kernels {

// Uninitialised bytes, aligned to 64 or more. They may be released on any thread, and may outlive
// their device.
using Memory = std::shared_ptr<std::byte>;

// An ordered queue of operations on one device, with its own scratch memory. One thread at a time
// may use a lane. Lanes run concurrently; the caller keeps a write apart from other uses of its
// table or tree.
//
// An operation may return before it is done. Its jobs, and the host memory that they point to, must
// stay as they are until Wait returns; only then are its outputs there. Any span may be empty.
class Lane {
 public:
  virtual ~Lane() = default;

  virtual void Lookup(std::span<const LookupJob> jobs) = 0;
  virtual void Fill(const FillJob& job) = 0;
  // Jobs take effect in order.
  virtual void Write(std::span<const WriteJob> jobs) = 0;

  // An update has two halves, so that readers are shut out for the second only. Stage groups the
  // gradients by row and takes all the memory needed, without touching a table. Apply, the lane's
  // next operation, performs the update; the jobs must last until it has been waited for.
  virtual void StageUpdate(std::span<const UpdateJob> jobs) = 0;
  virtual void ApplyUpdate() = 0;

  virtual void Build(std::span<const BuildJob> jobs) = 0;
  virtual void Reweigh(std::span<const ReweighJob> jobs) = 0;
  virtual void Draw(std::span<const DrawJob> jobs) = 0;
  virtual void Score(std::span<const ScoreJob> jobs) = 0;

  // Waits for all operations, and returns the first failure since the last Wait. Operations after
  // a failure are skipped. RESOURCE_EXHAUSTED means that the operation that ran out of memory
  // changed nothing and the lane is still good.
  virtual absl::Status Wait() = 0;
};

// A CPU or one GPU. Thread-safe. It must outlive its lanes.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu" or "cuda:N".
  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;

  // How much more can safely be allocated.
  virtual int64_t FreeBytes() const = 0;
  // Long-lived device memory, for tables and their trees.
  virtual absl::StatusOr<Memory> Allocate(size_t bytes) = 0;
  // Device memory for the span of one request, from a pool.
  virtual absl::StatusOr<Memory> AllocateScratch(size_t bytes) = 0;
  // Host memory for the span of one request, from a pool, which the device reaches at full speed.
  virtual absl::StatusOr<Memory> AllocateHost(size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Lane>> NewLane() = 0;
};

}  // namespace embedserve::kernels
