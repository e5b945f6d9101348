#include "kernels/cuda/cuda_lane.h"

#include <cuda_runtime.h>

#include <span>
#include <utility>
#include <vector>

#include "kernels/cuda/errors.h"
#include "kernels/cuda/operation.h"
#include "kernels/cuda/plans.h"

namespace embedserve::kernels::cuda {
namespace {

class CudaLane final : public Lane {
 public:
  // Takes over `stream`.
  CudaLane(int ordinal, cudaStream_t stream, MemoryPool& device_memory, MemoryPool& pinned_memory)
      : ordinal_(ordinal),
        stream_(stream),
        device_memory_(device_memory),
        pinned_memory_(pinned_memory) {}
  CudaLane(const CudaLane&) = delete;
  CudaLane& operator=(const CudaLane&) = delete;

  ~CudaLane() override {
    // The operations' memory must be idle when it goes back to the pools.
    Synchronize().IgnoreError();
    Check(cudaStreamDestroy(stream_), "destroy a stream").IgnoreError();
  }

  void Lookup(std::span<const LookupJob> jobs) override { Run(jobs); }
  void Fill(const FillJob& job) override { Run(job); }
  void Write(std::span<const WriteJob> jobs) override { Run(jobs); }
  void StageUpdate(std::span<const UpdateJob> jobs) override { Start(jobs); }
  void ApplyUpdate() override { Finish(); }
  void Build(std::span<const BuildJob> jobs) override { Run(jobs); }
  void Reweigh(std::span<const ReweighJob> jobs) override { Run(jobs); }
  void Draw(std::span<const DrawJob> jobs) override { Run(jobs); }
  void Score(std::span<const ScoreJob> jobs) override { Run(jobs); }

  absl::Status Wait() override {
    const absl::Status waited = Synchronize();
    if (waited.ok()) {
      for (const auto& operation : finished_) operation->Deliver();
    } else if (status_.ok() || absl::IsResourceExhausted(status_)) {
      status_ = waited;  // Running out of memory would promise that the lane is still good.
    }
    finished_.clear();
    abandoned_.clear();
    if (!status_.ok()) started_.reset();
    return std::exchange(status_, absl::OkStatus());
  }

 private:
  template <class Jobs>
  void Run(const Jobs& jobs) {
    Start(jobs);
    Finish();
  }

  template <class Jobs>
  void Start(const Jobs& jobs) {
    if (started_ != nullptr) abandoned_.push_back(std::move(started_));
    if (status_.ok()) status_ = SelectDevice(ordinal_);
    if (!status_.ok()) return;
    started_ = std::make_unique<Operation>(device_memory_, pinned_memory_, stream_);
    Plan(*started_, jobs);
    status_ = started_->Start();
  }

  void Finish() {
    if (started_ == nullptr) return;
    if (status_.ok()) status_ = SelectDevice(ordinal_);
    if (status_.ok()) status_ = started_->Finish();
    (status_.ok() ? finished_ : abandoned_).push_back(std::move(started_));
  }

  absl::Status Synchronize() const {
    absl::Status status = SelectDevice(ordinal_);
    status.Update(Check(cudaStreamSynchronize(stream_), "finish its work"));
    return status;
  }

  const int ordinal_;
  cudaStream_t stream_;
  MemoryPool& device_memory_;
  MemoryPool& pinned_memory_;
  absl::Status status_;
  std::unique_ptr<Operation> started_;  // A staged update stays here across a Wait.
  // The stream may be using the memory of these until the next Wait.
  std::vector<std::unique_ptr<Operation>> finished_;
  std::vector<std::unique_ptr<Operation>> abandoned_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> NewCudaLane(int ordinal, MemoryPool& device_memory,
                                                  MemoryPool& pinned_memory) {
  cudaStream_t stream = nullptr;
  absl::Status status = SelectDevice(ordinal);
  if (status.ok()) {
    status = Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  }
  if (!status.ok()) return status;
  return std::make_unique<CudaLane>(ordinal, stream, device_memory, pinned_memory);
}

}  // namespace embedserve::kernels::cuda
