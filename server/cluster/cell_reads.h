// The calls on a cell that change nothing.
#pragma once

#include <memory>

#include "embedserve/v1/cell.pb.h"
#include "server/rpc/answer.h"

namespace embedserve::server {

bool IsRead(const v1::CellCall& call);

// Runs such a call on the answer's engine, and sends a CellAnswer or fails.
void ServeCellRead(std::shared_ptr<const v1::CellCall> call, const Answer& answer);

}  // namespace embedserve::server
