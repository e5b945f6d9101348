// The cell that leads a step gathers its ranks, asks each cell with pieces whether it could
// apply them, and then has them all do so.
//
// It applies its own part last, even if that is empty. So its ledger has the step only once every
// cell has, and until then the step can be staged and committed again, here or on a successor.
#pragma once

#include "server/cluster/node.h"
#include "server/rpc/answer.h"

namespace embedserve::server {

void NotePiece(Node& node, Cell& cell, const v1::CellCall::PieceNote& note, const Answer& answer);
void LeadCommit(Node& node, const CellHandle& cell, const Staging::Vote& vote,
                const Answer& answer);
void LeadMeasure(Node& node, const CellHandle& cell, const v1::MeasureStepRequest& request,
                 const Answer& answer);

}  // namespace embedserve::server
