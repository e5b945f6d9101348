// safetensors: the length of a JSON header, the header, and the tensors that it describes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/cli/formats/input_file.h"
#include "client/cli/formats/reader.h"

namespace embedserve::formats {

// `head` is the start of a file.
bool IsSafetensors(absl::string_view head);

// `name` may be empty if only one tensor is a matrix of floats.
absl::StatusOr<std::unique_ptr<Reader>> OpenSafetensors(const Input& file, const std::string& name);

// What goes before the values in a file of one tensor. `dtype` is a float type.
absl::StatusOr<std::string> SafetensorsHeader(const std::string& name, v1::Dtype dtype,
                                              int64_t rows, int64_t dim);

}  // namespace embedserve::formats
