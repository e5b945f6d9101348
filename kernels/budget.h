// Limits on the memory that tables and requests may take.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace embedserve::kernels {

class Budget;

// Bytes taken from a budget, which gets them back when this is destroyed.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  // Takes over another charge to the same budget.
  void Add(Charge more);

 private:
  friend class Budget;

  std::shared_ptr<Budget> budget_;
  int64_t bytes_ = 0;
};

// Thread-safe. It must be held by a shared_ptr, since memory may outlive its device.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  Budget(std::string name, int64_t limit);
  static std::shared_ptr<Budget> Unlimited();

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t free() const { return std::max<int64_t>(limit_ - used_, 0); }
  // What has been taken stays so, even if it is more. Returns the old limit.
  int64_t SetLimit(int64_t limit) { return limit_.exchange(limit); }

  // A refusal is RESOURCE_EXHAUSTED, and names the budget and the amounts.
  absl::StatusOr<Charge> Take(int64_t bytes);

 private:
  friend class Charge;

  const std::string name_;
  std::atomic<int64_t> limit_;
  std::atomic<int64_t> used_ = 0;
};

// The same memory, holding `charge` for as long as it lives.
Memory Charged(Memory memory, Charge charge);

// Such as "512 bytes" or "1.5 GiB".
std::string DescribeBytes(int64_t bytes);

}  // namespace embedserve::kernels
