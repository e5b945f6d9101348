// NumPy's .npy: a magic string, a version, and a Python dict that describes the values after it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/cli/formats/input_file.h"
#include "client/cli/formats/reader.h"

namespace embedserve::formats {

// `head` is the start of a file.
bool IsNpy(absl::string_view head);

absl::StatusOr<std::unique_ptr<Reader>> OpenNpy(const Input& file);

// What goes before row-major, little-endian values. `dtype` is FLOAT16 or FLOAT32.
std::string NpyHeader(v1::Dtype dtype, int64_t rows, int64_t dim);

}  // namespace embedserve::formats
