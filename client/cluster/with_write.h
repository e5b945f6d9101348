#pragma once

#include "embedserve/v1/cell.pb.h"

namespace embedserve {

// Calls `visit` with the call's request, if it is one that can have a write id.
template <class Visit>
void WithWrite(v1::CellCall& call, Visit visit) {
  if (call.has_push()) visit(*call.mutable_push());
  if (call.has_upsert()) visit(*call.mutable_upsert());
  if (call.has_erase()) visit(*call.mutable_erase());
  if (call.has_reweigh()) visit(*call.mutable_reweigh());
  if (call.has_commit()) visit(*call.mutable_commit());
}

}  // namespace embedserve
