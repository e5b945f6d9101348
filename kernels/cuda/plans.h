// Each of these plans one operation of a Lane.
#pragma once

#include <span>

#include "kernels/cuda/operation.h"
#include "kernels/jobs.h"

namespace embedserve::kernels::cuda {

void Plan(Operation& operation, std::span<const LookupJob> jobs);
void Plan(Operation& operation, const FillJob& job);
void Plan(Operation& operation, std::span<const WriteJob> jobs);
// Only the final step touches a table.
void Plan(Operation& operation, std::span<const UpdateJob> jobs);
void Plan(Operation& operation, std::span<const BuildJob> jobs);
void Plan(Operation& operation, std::span<const ReweighJob> jobs);
void Plan(Operation& operation, std::span<const DrawJob> jobs);
void Plan(Operation& operation, std::span<const ScoreJob> jobs);

}  // namespace embedserve::kernels::cuda
