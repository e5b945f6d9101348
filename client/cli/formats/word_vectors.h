// A token and a vector for each row. word2vec text and fastText's .vec start with the line
// "ROWS DIM"; GloVe is the same without it; word2vec binary has it, and then raw float32.
#pragma once

#include <memory>

#include "client/cli/formats/input_file.h"
#include "client/cli/formats/reader.h"

namespace embedserve::formats {

// If `dim` is 0 and there is no header, the first line decides.
absl::StatusOr<std::unique_ptr<Reader>> OpenWordVectors(const Input& file, int dim);

}  // namespace embedserve::formats
