// Scans. An indexed table's shares are read side by side, and a hashed one's one after another.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "client/cluster/reads.h"
#include "client/cluster/tensors.h"
#include "proto/limits.h"
#include "proto/placement.h"

namespace embedserve {
namespace {

using Field = const v1::Tensor& (v1::ScanResponse::*)() const;

int64_t RowsIn(const Parcel& parcel) {
  return std::ssize(parcel.answer.scan().ids().data()) / int64_t{sizeof(int64_t)};
}

// Rows [first, last) of the answers' rows taken in turn. It is absent if the field is.
absl::StatusOr<Array> Interleave(std::span<const Parcel> parcels, Field field, int64_t first,
                                 int64_t last) {
  const v1::Tensor& model = (parcels.front().answer.scan().*field)();
  if (model.shape().empty()) return Array();
  Extents shape(model.shape().begin(), model.shape().end());
  shape.front() = last - first;
  const size_t size = ElementSize(model.dtype()) * (shape.size() > 1 ? shape.back() : 1);
  ASSIGN_OR_RETURN(Array rows, NewArray(model.dtype(), std::move(shape)));
  const int64_t shares = std::ssize(parcels);
  for (int64_t row = first; row < last; ++row) {
    const std::string& data = (parcels[row % shares].answer.scan().*field)().data();
    if (data.size() < (row / shares + 1) * size)
      return absl::InternalError("the shares' pages do not fit together");
    std::memcpy(BytesOf(rows) + (row - first) * size, data.data() + row / shares * size, size);
  }
  return rows;
}

struct TableScan {
  absl::Status Run() {
    const int shares = table.cells_size();
    const int together = table.definition().has_rows() ? shares : 1;
    for (int first = 0; first < shares; first += together) {
      std::vector<Parcel> parcels(together);
      for (int i = 0; i < together; ++i) {
        parcels[i].call.set_cell(table.cells(first + i));
        v1::CellCall::NextRows& next = *parcels[i].call.mutable_scan();
        next.set_parts(together);
        next.mutable_request()->set_table(ShareName(table));
        next.mutable_request()->set_include_optimizer_state(request.include_optimizer_state());
        next.mutable_request()->set_dtype(request.dtype());
        next.mutable_request()->set_packed(true);
      }
      do {  // No share of an indexed table has more rows than the first.
        for (Parcel& parcel : parcels)
          parcel.call.mutable_scan()->set_cursor(parcels.front().answer.cursor());
        RETURN_IF_ERROR(errand.Deliver(parcels));
        RETURN_IF_ERROR(PassOn(parcels, first + together == shares));
      } while (parcels.front().answer.has_cursor());
    }
    return absl::OkStatus();
  }

  // A table with no rows still gets a page.
  absl::Status PassOn(std::span<const Parcel> parcels, bool of_last_share) {
    int64_t rows = 0;
    for (const Parcel& parcel : parcels) rows += RowsIn(parcel);
    if (rows == 0) return begun || !of_last_share ? absl::OkStatus() : Page(parcels, 0, 0);
    // Even one row from each share can be too much.
    const v1::ScanResponse& model = parcels.front().answer.scan();
    const size_t bytes = model.rows().data().size() + model.optimizer_state().data().size();
    const int64_t most = kScanPageBytes * RowsIn(parcels.front()) / std::max<int64_t>(bytes, 1) + 1;
    for (int64_t first = 0; first < rows; first += most) {
      RETURN_IF_ERROR(Page(parcels, first, std::min(first + most, rows)));
    }
    return absl::OkStatus();
  }

  absl::Status Page(std::span<const Parcel> parcels, int64_t first, int64_t last) {
    using Response = v1::ScanResponse;
    ASSIGN_OR_RETURN(const Array ids, Interleave(parcels, &Response::ids, first, last));
    ASSIGN_OR_RETURN(const Array rows, Interleave(parcels, &Response::rows, first, last));
    ASSIGN_OR_RETURN(const Array state,
                     Interleave(parcels, &Response::optimizer_state, first, last));
    const int64_t shares = std::ssize(parcels);
    for (int64_t& id : ids.As<int64_t>()) id = id * shares + first++ % shares;
    Response header;
    header.set_table(table.definition().name());
    WireMessage page(header);
    const bool packed = request.packed() || rows.dtype() != v1::DTYPE_FLOAT32;
    AddArray(page, Response::kIdsFieldNumber, ids, packed);
    AddArray(page, Response::kRowsFieldNumber, rows, packed);
    AddArray(page, Response::kOptimizerStateFieldNumber, state, packed);
    begun = true;
    return on_page(std::move(page));
  }

  const v1::ScanRequest& request;
  const v1::PlacedTable& table;
  Errand& errand;
  absl::FunctionRef<absl::Status(WireMessage)> on_page;
  bool begun = false;
};

}  // namespace

absl::Status RouteScan(const v1::ScanRequest& request, Errand& errand,
                       absl::FunctionRef<absl::Status(WireMessage)> on_page) {
  RETURN_IF_ERROR(RowDtype(request.dtype()).status());
  std::vector<const v1::PlacedTable*> tables;
  ASSIGN_OR_RETURN(tables.emplace_back(), errand.Find(request.table()));
  for (const std::string& name : request.more_tables()) {
    ASSIGN_OR_RETURN(tables.emplace_back(), errand.Find(name));
  }
  for (const v1::PlacedTable* table : tables) {
    RETURN_IF_ERROR((TableScan{request, *table, errand, on_page}.Run()));
  }
  return absl::OkStatus();
}

}  // namespace embedserve
