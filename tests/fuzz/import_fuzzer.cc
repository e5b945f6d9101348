// The files that embedctl imports: .npy, safetensors and word vectors.
#include <algorithm>
#include <cmath>
#include <fstream>

#include "client/cli/formats/npy.h"
#include "client/cli/formats/reader.h"
#include "client/cli/formats/safetensors.h"
#include "proto/status.h"
#include "proto/tensor.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/temporary_folder.h"

namespace embedserve::fuzz {
namespace {

std::string Save(const std::string& name, const std::string& contents) {
  static const testing::TemporaryFolder kFolder;
  const std::filesystem::path path = kFolder.path() / name;
  remove(path);  // Truncating it instead would make ext4 write it out.
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

bool IsFinite(v1::Dtype dtype, const void* values, int64_t index) {
  if (dtype == v1::DTYPE_FLOAT32) return std::isfinite(static_cast<const float*>(values)[index]);
  if (dtype == v1::DTYPE_FLOAT64) {
    return std::isfinite(static_cast<float>(static_cast<const double*>(values)[index]));
  }
  const uint16_t exponent = dtype == v1::DTYPE_FLOAT16 ? 0x7c00 : 0x7f80;
  return (static_cast<const uint16_t*>(values)[index] & exponent) != exponent;
}

struct Matrix {
  formats::Contents contents;
  std::string keys;
  std::string values;
};

absl::StatusOr<Matrix> Read(const std::string& path, const formats::ReadOptions& options) {
  ASSIGN_OR_RETURN(const auto reader, formats::OpenReader(path, options));
  Matrix matrix = {reader->contents()};
  const formats::Contents& contents = matrix.contents;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  Check(contents.dim > 0 && contents.rows <= size, "no room is made for rows that cannot be there");
  for (int64_t rows = 0;;) {
    ASSIGN_OR_RETURN(const formats::Chunk chunk, reader->Next());
    if (chunk.rows == 0) {
      Check(rows == contents.rows, "a sound file has the rows that it promised");
      return matrix;
    }
    rows += chunk.rows;
    const int64_t count = chunk.rows * contents.dim;
    for (int64_t i = 0; i < count; ++i) {
      Check(IsFinite(contents.dtype, chunk.values, i), "every value is finite");
    }
    Check(std::ranges::count(chunk.tokens, '\n') == (contents.has_tokens ? chunk.rows : 0),
          "each row has one line of the vocabulary");
    matrix.values.append(static_cast<const char*>(chunk.values),
                         count * ElementSize(contents.dtype));
    if (!contents.has_keys) continue;
    matrix.keys.append(reinterpret_cast<const char*>(chunk.keys), chunk.rows * sizeof(int64_t));
  }
}

std::string Seed(const std::string& contents, const std::string& keys = "") {
  FileInput input;
  input.set_contents(contents);
  if (!keys.empty()) input.set_keys(keys);
  return ToText(input);
}

}  // namespace

std::unique_ptr<google::protobuf::Message> NewInput() { return std::make_unique<FileInput>(); }

std::vector<std::string> Seeds() {
  const std::string row = Raw(1.5F) + Raw(-2.0F);
  const std::string keys = Raw(int64_t{7}) + Raw(int64_t{-1});
  const auto npy = [](const std::string& dict) {
    return "\x93NUMPY\2" + Raw('\0') + Raw<uint32_t>(dict.size()) + dict;
  };
  const auto safetensors = [](v1::Dtype dtype, bool has_keys) {
    return formats::SafetensorsHeader("w", {"", 2, 2, dtype, false, has_keys}).value();
  };
  return {
      Seed(formats::NpyHeader(v1::DTYPE_FLOAT32, {2, 2}) + row + row),
      Seed(formats::NpyHeader(v1::DTYPE_FLOAT16, {2, 2}, 5) + row,
           formats::NpyHeader(v1::DTYPE_INT64, {2}, 5) + keys),
      Seed(npy(R"({"descr": ">f8", "fortran_order": True, "shape": (2L, 1L)})") + row + row),
      Seed(safetensors(v1::DTYPE_FLOAT32, false) + row + row) + "tensor: 'w'",
      Seed(safetensors(v1::DTYPE_BFLOAT16, true) + keys + row),
      Seed("2 2\na 1 2\nb c -1e-3 .5\n"),
      Seed("\xef\xbb\xbfthe 0.1 0.2\r\n\r\nroute 66\t3 4\r\nof 5 6"),
      Seed("7 1 2\n8 3 4\n") + "dim: 2",
      Seed("2 2\na " + row + "\nb " + row),
  };
}

absl::Status Test(const google::protobuf::Message& input) {
  const auto& file = dynamic_cast<const FileInput&>(input);
  const absl::StatusOr<Matrix> read =
      Read(Save("input", file.contents()),
           {file.tensor(), file.dim(), file.has_keys() ? Save("keys", file.keys()) : ""});
  if (!read.ok()) {
    Check(absl::IsInvalidArgument(read.status()) || absl::IsNotFound(read.status()),
          read.status().ToString());
    Check(read.status().message().find('\033') == std::string::npos,
          "a file cannot send commands to a terminal through an error");
    return read.status();
  }
  const std::string header = formats::SafetensorsHeader("w", read->contents).value();
  const absl::StatusOr<Matrix> again = Read(Save("export", header + read->keys + read->values), {});
  CheckOk(again.status());
  Check(again->values == read->values && again->keys == read->keys, "its export reads the same");
  return absl::OkStatus();
}

}  // namespace embedserve::fuzz
