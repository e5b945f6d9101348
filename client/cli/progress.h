#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace embedserve::cli {

// A bar on standard error, if that is a terminal. It is erased when this object goes.
class Progress {
 public:
  Progress(std::string label, int64_t total_rows);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Advance(int64_t rows);

 private:
  std::string label_;
  int64_t total_;
  int64_t done_ = 0;
  bool visible_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace embedserve::cli
