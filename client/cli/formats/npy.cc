#include "client/cli/formats/npy.h"

#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/formats/matrix.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve::formats {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

// The text between `opening` and the next of `closers`, or nothing.
absl::string_view Between(absl::string_view text, absl::string_view opening,
                          absl::string_view closers) {
  const size_t begin = text.find(opening);
  if (begin == absl::string_view::npos) return "";
  text.remove_prefix(begin + opening.size());
  const size_t end = text.find_first_of(closers);
  return end == absl::string_view::npos ? "" : text.substr(0, end);
}

std::optional<v1::Dtype> DtypeOf(absl::string_view descr) {
  if (descr == "<f2" || descr == ">f2") return v1::DTYPE_FLOAT16;
  if (descr == "<f4" || descr == ">f4") return v1::DTYPE_FLOAT32;
  if (descr == "<f8" || descr == ">f8") return v1::DTYPE_FLOAT64;
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Reader>> OpenBody(const Input& file, absl::string_view header,
                                                 int64_t offset) {
  // Writers differ in their quotes and spaces.
  const std::string dict = absl::StrReplaceAll(header, {{" ", ""}, {"\"", "'"}});
  const absl::string_view descr = Between(dict, "'descr':'", "'");
  const std::optional<v1::Dtype> dtype = DtypeOf(descr);
  if (!dtype) {
    return Invalid("its values must be float16, float32 or float64, but its header says ",
                   Quoted(descr.empty() ? header : descr));
  }
  const absl::string_view order = Between(dict, "'fortran_order':", ",}");
  if (order != "True" && order != "False") {
    return Invalid("its .npy header gives no fortran_order: ", Quoted(header));
  }
  const absl::string_view shape = Between(dict, "'shape':(", ")");
  const std::vector<absl::string_view> extents = absl::StrSplit(shape, ',', absl::SkipEmpty());
  Contents contents = {.format = ".npy", .dtype = *dtype};
  // Python 2 wrote long integers with an L.
  if (extents.size() != 2 ||
      !absl::SimpleAtoi(absl::StripSuffix(extents[0], "L"), &contents.rows) ||
      !absl::SimpleAtoi(absl::StripSuffix(extents[1], "L"), &contents.dim)) {
    return Invalid("its shape is ", Quoted(shape), ", but a table has two dimensions");
  }
  return OpenMatrix(file, contents, {offset, order == "True", descr[0] == '>'});
}

}  // namespace

bool IsNpy(absl::string_view head) { return absl::StartsWith(head, kMagic); }

absl::StatusOr<std::unique_ptr<Reader>> OpenNpy(const Input& file) {
  constexpr uint32_t kMaxHeaderBytes = 1 << 20;
  absl::Status truncated =
      Invalid("it is truncated: it ends at offset ", file->size(), ", within its .npy header");
  ASSIGN_OR_RETURN(const std::string head, file->ReadUpTo(0, 12));
  if (head.size() < 12) return truncated;
  const int version = static_cast<uint8_t>(head[6]);
  if (version < 1 || version > 3) return Invalid("it is .npy version ", version, ", not 1 to 3");
  const int64_t begin = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &head[8], begin - 8);
  if (begin + length > file->size()) return truncated;
  if (length > kMaxHeaderBytes) return Invalid("its header of ", length, " bytes is too long");
  ASSIGN_OR_RETURN(const std::string header, file->ReadUpTo(begin, length));
  return OpenBody(file, header, begin + length);
}

std::string NpyHeader(v1::Dtype dtype, int64_t rows, int64_t dim) {
  // Holds any shape, and aligns the values to 64 bytes as NumPy does.
  constexpr char kLength = 128 - 10;
  std::string dict = absl::StrCat("{'descr': '<f", ElementSize(dtype),
                                  "', 'fortran_order': False, 'shape': (", rows, ", ", dim, "), }");
  dict.resize(kLength - 1, ' ');
  return absl::StrCat(kMagic, std::string{1, 0, kLength, 0}, dict, "\n");
}

}  // namespace embedserve::formats
