// The devices that a server keeps tables on.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/budget.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace embedserve::server {

struct ShardOptions {
  int64_t host_bytes = INT64_MAX;     // For tables.
  std::optional<int64_t> gpu_bytes;   // For tables, on each GPU. The default is what it has free.
  int64_t request_bytes = INT64_MAX;  // For requests that have arrived, and their replies.
  bool fall_back = false;             // A listed GPU that cannot be used becomes a CPU shard.
};

// Immutable and thread-safe. Shards that name the same device share it, and so do copies.
class Shards {
 public:
  // `list` is "auto", or one entry for each shard: "cpu" or "cuda:N". A GPU is used only after it
  // has given the CPU's bits on a test. "auto" takes every such GPU, or else the CPU and logs why.
  static absl::StatusOr<Shards> Open(absl::string_view list, int cpu_threads,
                                     const ShardOptions& options = {});

  int size() const { return static_cast<int>(device_of_.size()); }
  int DeviceOf(int shard) const { return device_of_[shard]; }

  // GPUs come first, so that they are busy by the time that the CPU starts its share.
  int device_count() const { return static_cast<int>(devices_.size()); }
  kernels::Device& device(int index) const { return *devices_[index]; }

  bool has_gpu() const { return device(0).is_gpu(); }
  bool has_cpu() const { return !devices_.back()->is_gpu(); }
  // In the form that Open takes.
  std::string List() const;
  // The first failure of a device, from which only a new process recovers.
  absl::Status Health() const;

  // What is left for tables in the devices' own memory.
  int64_t FreeBytes() const;
  const std::shared_ptr<kernels::Budget>& host_budget() const { return host_budget_; }
  const std::shared_ptr<kernels::Budget>& request_budget() const { return request_budget_; }

  // Runs task(0) to task(count - 1), on several threads if the `items` that they go through
  // together, each about as costly as a cache miss, are enough to pay for that.
  void Share(size_t count, size_t items, absl::FunctionRef<void(size_t)> task) const;

  // Whose host memory suits every device.
  kernels::Device& host() const { return device(0); }

 private:
  std::vector<std::shared_ptr<kernels::Device>> devices_;
  std::vector<int> device_of_;
  std::shared_ptr<kernels::cpu::ThreadPool> threads_;
  std::shared_ptr<kernels::Budget> host_budget_;
  std::shared_ptr<kernels::Budget> request_budget_;
};

// A lane on each device, for one thread at a time.
class Lanes {
 public:
  static absl::StatusOr<Lanes> Open(const Shards& shards);

  int size() const { return static_cast<int>(lanes_.size()); }
  kernels::Lane& operator[](int device) const { return *lanes_[device]; }

  // Waits for all of them, and returns the first failure.
  absl::Status Wait() const;

 private:
  std::vector<std::unique_ptr<kernels::Lane>> lanes_;
};

// Lends lanes. Thread-safe.
class LanePool {
 public:
  explicit LanePool(const Shards& shards) : shards_(shards) {}

  // They come back when the handle is dropped, which must be before the pool is.
  absl::StatusOr<std::shared_ptr<const Lanes>> Take();

 private:
  const Shards& shards_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Lanes>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embedserve::server
