// Lookups: each share pools the ids that it has, and the router combines the results.
#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cluster/portions.h"
#include "client/cluster/reads.h"
#include "client/cluster/tensors.h"
#include "kernels/math/storage.h"
#include "proto/limits.h"
#include "proto/local_socket.h"

namespace embedserve {
namespace {

template <class T>
void NarrowInto(std::span<const float> values, void* out) {
  std::ranges::transform(values, static_cast<T*>(out),
                         [](float value) { return kernels::Narrow<T>(value); });
}

// It fetches every bag once, and makes any selection from those.
class SplitLookup {
 public:
  SplitLookup(const v1::LookupRequest& request, Errand& errand)
      : request_(request), errand_(errand) {}

  absl::StatusOr<LookupResult> Run() {
    if (request_.has_into()) return UnknownBuffer();
    ASSIGN_OR_RETURN(const auto tables, errand_.Parse(request_.batch(), batch_));
    ASSIGN_OR_RETURN(form_, LookupForm::Of(request_, batch_));
    RETURN_IF_ERROR(Deal(tables));
    RETURN_IF_ERROR(Fetch());
    RETURN_IF_ERROR(CheckFound());
    ASSIGN_OR_RETURN(Array values, Combine());
    if (dtype_ != form_.dtype) {
      ASSIGN_OR_RETURN(values, Narrow(values));
    }
    if (batch_.select) {
      ASSIGN_OR_RETURN(values, Select(values));
    }
    // The values are flat so far.
    LookupResult result = {{form_.dtype, OwnerOf(values), form_.shape}, {}, found_};
    if (form_.lengths) {
      ASSIGN_OR_RETURN(result.lengths, NewArray(v1::DTYPE_INT32, {*form_.lengths}));
      WriteLengths(batch_, result.lengths.As<int32_t>().data());
    }
    return result;
  }

  bool packed() const { return form_.packed; }

 private:
  absl::Status Deal(std::span<const v1::PlacedTable* const> tables) {
    dtype_ = form_.dtype;
    features_.reserve(tables.size());
    for (size_t i = 0; i < tables.size(); ++i) {
      const Jagged::Section& section = batch_.sections[i];
      const int dim = section.table->dim();
      const bool partial = section.pooled() && tables[i]->cells_size() > 1;
      if (partial) dtype_ = v1::DTYPE_FLOAT32;
      Portions& portions = features_.emplace_back(
          *tables[i],
          partial && section.pooling == v1::POOLING_MEAN ? v1::POOLING_SUM : section.pooling);
      starts_.push_back(starts_.back() + batch_.Rows(section, section.first, section.last) * dim);
      RETURN_IF_ERROR(CheckLimit("bytes of all bags", starts_.back() * ElementSize(form_.dtype),
                                 kMaxReplyBytes));
      portions.Deal(batch_, section, section.first, section.last, 0);
    }
    return absl::OkStatus();
  }

  absl::Status Fetch() {
    ByCell cells;
    for (const Portions& portions : features_) {
      for (const Portion* portion : portions.Needed()) cells[portion->cell()].push_back(portion);
    }
    parcels_.reserve(cells.size());
    for (const auto& [cell, portions] : cells) {
      v1::CellCall& call = parcels_.emplace_back().call;
      call.set_cell(cell);
      v1::LookupRequest& lookup = *call.mutable_lookup();
      lookup.set_packed(true);
      lookup.set_dtype(dtype_);
      if (request_.miss() == v1::MISS_INITIAL) lookup.set_miss(v1::MISS_INITIAL);
      PutBatch(portions, batch_.weights, *lookup.mutable_batch());
    }
    RETURN_IF_ERROR(errand_.Deliver(parcels_));
    if (batch_.hashed) {
      ASSIGN_OR_RETURN(found_, NewArray(v1::DTYPE_BOOL, {batch_.ids.size()}));
      std::memset(found_.data(), 1, batch_.ids.size());
    }
    for (const Parcel& parcel : parcels_) {
      RETURN_IF_ERROR(Take(parcel, cells[parcel.call.cell()]));
    }
    return absl::OkStatus();
  }

  absl::Status Take(const Parcel& parcel, std::span<const Portion* const> portions) {
    const v1::LookupResponse& answer = parcel.answer.lookup();
    const auto bytes_of = [this](const Portion* portion) {
      return portion->rows.size() * portion->table->definition().dim() * ElementSize(dtype_);
    };
    size_t bytes = 0;
    size_t ids = 0;
    for (const Portion* portion : portions) {
      bytes += bytes_of(portion);
      ids += portion->ids.size();
    }
    ASSIGN_OR_RETURN(const char* values, Expect<char>(parcel, answer.values(), bytes));
    for (const Portion* portion : portions) {
      fetched_[portion] = std::exchange(values, values + bytes_of(portion));
    }
    if (!batch_.hashed || !answer.has_found()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const char* found, Expect<char>(parcel, answer.found(), ids));
    for (const Portion* portion : portions) {
      for (const uint32_t place : portion->places) BytesOf(found_)[place] = *found++;
    }
    return absl::OkStatus();
  }

  absl::Status CheckFound() const {
    if (request_.miss() != v1::MISS_ERROR || !batch_.hashed) return absl::OkStatus();
    for (const Jagged::Section& section : batch_.sections) {
      for (int64_t i = batch_.Begin(section.first); i < batch_.Begin(section.last); ++i) {
        if (BytesOf(found_)[i] != 0 || IsPadding(*section.table, batch_.ids[i])) continue;
        return NoSuchKey(*section.table, "ids", i, batch_.ids[i]);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Array> Combine() {
    ASSIGN_OR_RETURN(Array values, NewArray(dtype_, {starts_.back()}));
    const size_t element = ElementSize(dtype_);
    for (size_t i = 0; i < features_.size(); ++i) {
      const Jagged::Section& section = batch_.sections[i];
      char* out = BytesOf(values) + starts_[i] * element;
      if (features_[i].whole()) {
        std::copy_n(fetched_[features_[i].all().data()], (starts_[i + 1] - starts_[i]) * element,
                    out);
      } else if (section.pooled()) {
        Pool(section, features_[i], reinterpret_cast<float*>(out));
      } else {
        Scatter(features_[i], section.table->dim() * element, out);
      }
    }
    return values;
  }

  void Scatter(const Portions& portions, size_t row_bytes, char* out) {
    const size_t element = ElementSize(dtype_);
    for (const Portion& portion : portions.all()) {
      const char* from = fetched_[&portion];
      for (const uint32_t row : portion.rows) {
        std::memcpy(out + row * element, from, row_bytes);
        from += row_bytes;
      }
    }
  }

  // Combines the partial results in the order of the shares.
  void Pool(const Jagged::Section& section, const Portions& portions, float* out) {
    const v1::Table& table = *section.table;
    const uint32_t dim = table.dim();
    std::vector<int32_t> counts(section.last - section.first);
    for (const Portion& portion : portions.all()) {
      const auto* partial = reinterpret_cast<const float*>(fetched_[&portion]);
      const int64_t* ids = portion.ids.data();
      for (size_t bag = 0; bag < portion.rows.size();
           ids += portion.lengths[bag++], partial += dim) {
        int32_t length = portion.lengths[bag];
        if (table.has_padding_idx()) {
          length -= std::count_if(ids, ids + length, [&](int64_t id) {
            return portion.WholeId(id) == table.padding_idx();
          });
        }
        if (length == 0) continue;
        float* row = out + portion.rows[bag];
        int32_t& count = counts[portion.rows[bag] / dim];
        if (count == 0) {
          std::copy_n(partial, dim, row);
        } else if (section.pooling == v1::POOLING_MAX) {
          std::transform(row, row + dim, partial, row,
                         [](float a, float b) { return kernels::Max(a, b); });
        } else {
          std::transform(row, row + dim, partial, row, std::plus());
        }
        count += length;
      }
    }
    for (const int32_t count : counts) {
      const std::span row(std::exchange(out, out + dim), dim);
      if (count == 0) std::ranges::fill(row, 0.0F);
      if (count < 2 || section.pooling != v1::POOLING_MEAN) continue;
      for (float& value : row) value /= static_cast<float>(count);
    }
  }

  absl::StatusOr<Array> Narrow(const Array& wide) const {
    ASSIGN_OR_RETURN(Array narrow, NewArray(form_.dtype, wide.shape()));
    (form_.dtype == v1::DTYPE_FLOAT16
         ? NarrowInto<kernels::Float16>
         : NarrowInto<kernels::BFloat16>)(wide.As<float>(), narrow.data());
    return narrow;
  }

  absl::StatusOr<Array> Select(const Array& all) const {
    ASSIGN_OR_RETURN(Array selected, NewArray(form_.dtype, {batch_.values}));
    const int64_t element = ElementSize(form_.dtype);
    char* out = BytesOf(selected);
    batch_.ForEachRun([&](size_t feature, int64_t first, int64_t last) {
      const Jagged::Section& section = batch_.sections[feature];
      const int64_t dim = section.table->dim();
      const int64_t start = starts_[feature] + batch_.Rows(section, section.first, first) * dim;
      out = std::copy_n(BytesOf(all) + start * element,
                        batch_.Rows(section, first, last) * dim * element, out);
    });
    return selected;
  }

  const v1::LookupRequest& request_;
  Errand& errand_;
  Jagged batch_;
  LookupForm form_;
  // What the cells answer in. Partial results are float32, so that a total is rounded only once.
  v1::Dtype dtype_ = v1::DTYPE_FLOAT32;
  std::vector<Portions> features_;
  std::vector<int64_t> starts_ = {0};  // Of each feature's values, and then their end.
  std::vector<Parcel> parcels_;
  absl::flat_hash_map<const Portion*, const char*> fetched_;
  Array found_;
};

}  // namespace

absl::StatusOr<LookupResult> RouteLookup(const v1::LookupRequest& request, Errand& errand) {
  return SplitLookup(request, errand).Run();
}

absl::StatusOr<WireMessage> RouteRead(const v1::LookupRequest& request, Errand& errand) {
  SplitLookup lookup(request, errand);
  ASSIGN_OR_RETURN(const LookupResult result, lookup.Run());
  WireMessage reply;
  AddArray(reply, v1::LookupResponse::kValuesFieldNumber, result.values, lookup.packed());
  AddArray(reply, v1::LookupResponse::kLengthsFieldNumber, result.lengths, lookup.packed());
  AddArray(reply, v1::LookupResponse::kFoundFieldNumber, result.found, lookup.packed());
  return reply;
}

}  // namespace embedserve
