#include "server/tables/quantize.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "proto/placement.h"
#include "proto/status.h"
#include "server/tables/definition.h"
#include "server/tables/limits.h"

namespace embedserve::server {
namespace {

// It keeps the seed and the partitions, so each key has the same position and initial value. It
// takes nothing that would change it by itself.
absl::StatusOr<v1::Table> DefineCopy(v1::Table table, const v1::QuantizeTableRequest& request) {
  table.set_name(request.into());
  table.set_dtype(request.dtype() == v1::DTYPE_INT4 ? v1::DTYPE_INT4 : v1::DTYPE_INT8);
  table.clear_optimizer();
  table.clear_scale_grad_by_freq();
  table.clear_max_rows();
  table.clear_evict();
  table.clear_ttl_seconds();
  table.clear_admit_after();
  table.clear_admission_keys();
  table.clear_gpu_share();
  return CompleteDefinition(std::move(table));
}

bool IsQuantized(const v1::Table& table) { return kernels::IsQuantized(ShapeOf(table).dtype); }

absl::Status CheckPlace(const v1::QuantizeTableRequest& request, const v1::Table& source,
                        const v1::Table& replaced) {
  const auto exists = [&](absl::string_view why) {
    return absl::AlreadyExistsError(absl::StrCat("table ", Quoted(replaced.name()), ": ", why));
  };
  if (!IsQuantized(replaced)) {
    return exists("it exists and is not quantised, so it is never replaced; choose another name");
  }
  RETURN_IF_ERROR(CheckSameShape(replaced, source));
  if (request.replace()) return absl::OkStatus();
  return exists("it exists; ask to replace it, or choose another name");
}

}  // namespace

absl::Status QuantizeTable::Check(const v1::QuantizeTableRequest& request) {
  const v1::Dtype dtype = request.dtype();
  if (dtype != v1::DTYPE_UNSPECIFIED && dtype != v1::DTYPE_INT8 && dtype != v1::DTYPE_INT4) {
    return Invalid("dtype is ", DtypeName(dtype), ", but must be int8 or int4");
  }
  const bool of_share = GenerationOfShare(request.table()) > 0;
  return Prefixed(CheckTableName(request.into(), of_share), "into: ");
}

absl::StatusOr<std::unique_ptr<QuantizeTable>> QuantizeTable::Prepare(
    const v1::QuantizeTableRequest& request, const Catalog& /*catalog*/) {
  RETURN_IF_ERROR(Check(request));
  auto quantize = std::make_unique<QuantizeTable>();
  quantize->request_ = &request;
  quantize->ComesFrom(request);
  return quantize;
}

absl::StatusOr<v1::Table> QuantizeTable::Define(const v1::QuantizeTableRequest& request,
                                                const v1::Table& source,
                                                const v1::Table* replaced) {
  if (IsQuantized(source)) {
    return Invalid("table ", Quoted(source.name()), ": it is quantised already");
  }
  if (replaced != nullptr) RETURN_IF_ERROR(CheckPlace(request, source, *replaced));
  return DefineCopy(source, request);
}

absl::Status QuantizeTable::Reserve(const Catalog& catalog, const Lanes& lanes) {
  ASSIGN_OR_RETURN(const TableHandle source, catalog.Find(request_->table()));
  replaced_ = catalog.Find(request_->into()).value_or(nullptr);
  if (replaced_ == nullptr) RETURN_IF_ERROR(CheckRoomForTable(catalog.Names()->tables.size()));
  ASSIGN_OR_RETURN(v1::Table definition, Define(*request_, source->definition(),
                                                replaced_ ? &replaced_->definition() : nullptr));
  ASSIGN_OR_RETURN(copy_, Table::Allocate(std::move(definition), catalog.shards(), catalog.Load(),
                                          source->extent() / source->layout().partitions()));
  if (source->hashed()) {
    std::ranges::copy(source->directory().entries(), copy_->directory().entries().begin());
    copy_->directory().Adopt(source->directory().last_stamp());
  }
  if (source->progress.weights) {
    ASSIGN_OR_RETURN(const std::vector<float> weights, source->ReadWeights(catalog, lanes));
    ASSIGN_OR_RETURN(copy_->progress.weights,
                     copy_->NewWeights(catalog.shards(), lanes, weights.data()));
    copy_->weighted = true;
  }
  copy_->progress.step = source->progress.step;
  copy_->progress.written = true;
  return CopyRows(*source, catalog, lanes);
}

// The two tables have the same slices and slots, though perhaps on other devices.
absl::Status QuantizeTable::CopyRows(const Table& source, const Catalog& catalog,
                                     const Lanes& lanes) {
  constexpr size_t kBlockBytes = 8 << 20;
  const size_t most = kBlockBytes / sizeof(float) / source.dim();
  ASSIGN_OR_RETURN(const kernels::Memory block, catalog.shards().host().AllocateHost(kBlockBytes));
  auto* values = reinterpret_cast<float*>(block.get());
  std::vector<uint32_t> slots;
  for (uint32_t slice = 0; slice < source.slices().size(); ++slice) {
    const kernels::TableView to = copy_->View(slice).PlainRows();
    for (uint32_t next = 0; next < to.slots;) {
      for (slots.clear(); slots.size() < most && next < to.slots; ++next) {
        if (source.Holds({slice, next})) slots.push_back(next);
      }
      {
        const absl::ReaderMutexLock lock(&catalog.contents());  // Keeps rows from moving.
        const kernels::LookupJob read{source.View(slice), kernels::Pooling::kNone, {slots}, values};
        lanes[source.slices()[slice].device].Lookup({&read, 1});
        RETURN_IF_ERROR(lanes.Wait());
      }
      const kernels::WriteJob write{to, slots, values, &copy_->progress.saturated};
      lanes[copy_->slices()[slice].device].Write({&write, 1});
      RETURN_IF_ERROR(lanes.Wait());
    }
  }
  return absl::OkStatus();
}

absl::Status QuantizeTable::Apply(Catalog& catalog, const Lanes& /*lanes*/) {
  catalog.Add(copy_);
  spdlog::info("quantised table {} into {}", request_->table(), copy_->Summary(catalog.shards()));
  return absl::OkStatus();
}

}  // namespace embedserve::server
