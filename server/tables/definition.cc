#include "server/tables/definition.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/jobs.h"
#include "proto/checks.h"
#include "proto/placement.h"
#include "proto/status.h"
#include "server/tables/limits.h"
#include "server/tables/optimizer.h"
#include "server/tables/values.h"

namespace embedserve::server {
namespace {

int DefaultPartitions(int64_t bytes) {
  constexpr int64_t kWholeUpTo = int64_t{1} << 30;
  constexpr int64_t kPartitionBytes = int64_t{256} << 20;
  if (bytes <= kWholeUpTo) return 1;
  return std::min<int>(std::bit_ceil<uint64_t>(kernels::CeilDiv(bytes, kPartitionBytes)), 1024);
}

absl::Status CompleteInitializer(v1::Initializer& initializer, kernels::Dtype dtype) {
  double reach = std::abs(initializer.constant().value());
  if (initializer.has_uniform()) {
    v1::Initializer::Uniform& uniform = *initializer.mutable_uniform();
    if (!uniform.has_high()) uniform.set_high(1);
    RETURN_IF_ERROR(CheckNotNegative("uniform.high - low", uniform.high() - uniform.low()));
    reach = std::max(std::abs(uniform.low()), std::abs(uniform.high()));
  } else if (!initializer.has_constant()) {
    v1::Initializer::Normal& normal = *initializer.mutable_normal();
    if (!normal.has_stddev()) normal.set_stddev(1);
    RETURN_IF_ERROR(CheckNotNegative("normal.stddev", normal.stddev()));
    constexpr double kMostDeviations = 7;  // The generator stays within them.
    reach = std::abs(normal.mean()) + kMostDeviations * normal.stddev();
  }
  // The scale and bias of int8 are float32, and those of int4 float16.
  const kernels::Dtype holder = dtype == kernels::Dtype::kInt8   ? kernels::Dtype::kFloat32
                                : dtype == kernels::Dtype::kInt4 ? kernels::Dtype::kFloat16
                                                                 : dtype;
  if (reach <= kernels::WithType(holder, []<class T>() { return kernels::kLargest<T>; })) {
    return absl::OkStatus();
  }
  return Invalid("values reach ", reach, ", which ", DtypeName(ToProto(dtype)), " cannot hold");
}

absl::Status CompletePadding(v1::Table& table) {
  if (!table.has_padding_idx()) {
    return table.zero_padding() ? Invalid("zero_padding needs a padding_idx") : absl::OkStatus();
  }
  if (!table.has_rows()) return absl::OkStatus();
  const int64_t padding = table.padding_idx();
  if (padding < -table.rows() || padding >= table.rows()) {
    return Invalid("padding_idx is ", padding, ", but there are ", table.rows(), " rows");
  }
  table.set_padding_idx(padding < 0 ? padding + table.rows() : padding);
  return absl::OkStatus();
}

absl::Status CheckRowCount(absl::string_view field, int64_t rows) {
  if (rows < 1) return Invalid(field, " is ", rows, ", but must be at least 1");
  if (rows > kMaxRows) return Exhausted(field, " is ", rows, ", over the limit of ", kMaxRows);
  return absl::OkStatus();
}

absl::Status CheckIndexed(const v1::Table& table) {
  if (table.has_max_rows() || table.evict() || table.has_ttl_seconds() || table.has_admit_after() ||
      table.has_admission_keys()) {
    return Invalid(
        "max_rows, evict, ttl_seconds, admit_after and admission_keys are for hashed tables, which "
        "have no rows");
  }
  return CheckRowCount("rows", table.rows());
}

absl::Status CompleteHashed(v1::Table& table) {
  if (table.has_max_rows()) RETURN_IF_ERROR(CheckRowCount("max_rows", table.max_rows()));
  if (table.evict() && !table.has_max_rows()) return Invalid("evict needs max_rows");
  if (table.has_ttl_seconds() && !(table.ttl_seconds() > 0 && table.ttl_seconds() <= 1e10)) {
    return Invalid("ttl_seconds is ", table.ttl_seconds(), ", but must be above 0, and up to 1e10");
  }
  if (table.has_admit_after() && (table.admit_after() < 1 || table.admit_after() > 255)) {
    return Invalid("admit_after is ", table.admit_after(), ", but must be 1 to 255");
  }
  if (table.admit_after() <= 1) {
    table.clear_admit_after();
    if (!table.has_admission_keys()) return absl::OkStatus();
    return Invalid("admission_keys needs an admit_after of 2 or more");
  }
  if (!table.has_admission_keys()) table.set_admission_keys(1 << 20);
  return CheckRowCount("admission_keys", table.admission_keys());
}

absl::Status Complete(v1::Table& table) {
  const size_t given_bytes = table.ByteSizeLong();
  table.DiscardUnknownFields();
  if (table.ByteSizeLong() != given_bytes) return Invalid("it has options that this server lacks");

  if (table.dim() < 1 || table.dim() > kernels::kMaxDim) {
    return Invalid("dim is ", table.dim(), ", but must be 1 to ", kernels::kMaxDim);
  }
  RETURN_IF_ERROR(table.has_rows() ? CheckIndexed(table) : CompleteHashed(table));
  ASSIGN_OR_RETURN(const kernels::Dtype dtype, ParseStorageDtype(table.dtype()));
  table.set_dtype(ToProto(dtype));
  RETURN_IF_ERROR(CompletePadding(table));
  if (table.has_max_norm()) RETURN_IF_ERROR(CheckNotNegative("max_norm", table.max_norm()));
  if (!table.has_partitions()) {
    const int64_t rows = table.has_rows() ? table.rows() : table.max_rows();
    table.set_partitions(DefaultPartitions(rows * kernels::RowBytes(dtype, table.dim())));
  }
  if (table.partitions() < 1 || table.partitions() > kMaxPartitions) {
    return Invalid("partitions is ", table.partitions(), ", but must be 1 to ", kMaxPartitions);
  }
  if (const v1::Share& share = table.share();
      table.has_share() &&
      (share.index() < 0 || share.index() >= share.count() || share.count() > kMaxPartitions)) {
    return Invalid("there is no share ", share.index(), " of ", share.count());
  }
  if (!table.has_seed()) table.set_seed(XXH64(table.name().data(), table.name().size(), 0));
  RETURN_IF_ERROR(
      Prefixed(CompleteInitializer(*table.mutable_initializer(), dtype), "initializer: "));
  if (!(table.gpu_share() >= 0 && table.gpu_share() <= 1)) {
    return Invalid("gpu_share is ", table.gpu_share(), ", but must be 0 to 1");
  }
  if (!table.has_optimizer()) return absl::OkStatus();
  if (kernels::IsQuantized(dtype)) {
    return Invalid(DtypeName(table.dtype()),
                   " rows cannot be trained, so it can have no optimizer");
  }
  return Prefixed(CompleteOptimizer(*table.mutable_optimizer()), "optimizer.");
}

}  // namespace

absl::Status CheckName(absl::string_view what, absl::string_view name) {
  constexpr size_t kMaxLength = 200;
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (!name.empty() && name.size() <= kMaxLength && name[0] != '-' && name[0] != '.' &&
      std::ranges::all_of(name, allowed)) {
    return absl::OkStatus();
  }
  return Invalid(what, " name ", Quoted(name), " must be 1 to ", kMaxLength,
                 " letters, digits, '_', '-' and '.', not starting with '-' or '.'");
}

absl::Status CheckTableName(absl::string_view name, bool of_share) {
  if (!of_share) return CheckName("table", name);
  if (GenerationOfShare(name) > 0) return CheckName("table", TableOfShare(name));
  return Invalid("table ", Quoted(name), ": share is not for callers");
}

absl::Status CheckWhole(const v1::Table& table) {
  RETURN_IF_ERROR(CheckName("table", table.name()));
  return CheckTableName(table.name(), table.has_share());
}

absl::StatusOr<v1::Table> CompleteDefinition(v1::Table table) {
  RETURN_IF_ERROR(CheckTableName(table.name(), table.has_share()));
  const absl::Status status = Complete(table);
  RETURN_IF_ERROR(About(table, status));
  return table;
}

absl::Status CheckSameDefinition(const v1::Table& existing, const v1::Table& wanted) {
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(existing, wanted)) return absl::OkStatus();
  }
  return absl::AlreadyExistsError(
      absl::StrCat("table ", Quoted(existing.name()), " exists with another definition; ",
                   absl::StrJoin(absl::StrSplit(report, '\n', absl::SkipEmpty()), "; ")));
}

absl::Status CheckSameShape(const v1::Table& existing, const v1::Table& wanted) {
  const auto shape = [](const v1::Table& table) {
    return table.has_rows() ? absl::StrCat(table.rows(), " x ", table.dim())
                            : absl::StrCat("hashed, of dim ", table.dim());
  };
  if (shape(existing) == shape(wanted)) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("table ", Quoted(existing.name()), ": it is ",
                                               shape(existing), ", but the new one is ",
                                               shape(wanted)));
}

kernels::Initializer ToKernel(const v1::Initializer& initializer) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  if (initializer.has_normal()) {
    return {true, narrow(initializer.normal().mean()), narrow(initializer.normal().stddev())};
  }
  if (initializer.has_constant()) return {false, narrow(initializer.constant().value()), 0};
  const v1::Initializer::Uniform& uniform = initializer.uniform();
  const float low = narrow(uniform.low());
  return {false, low, narrow(uniform.high() - uniform.low()),
          std::nextafter(narrow(uniform.high()), low)};
}

}  // namespace embedserve::server
