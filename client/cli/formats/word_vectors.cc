#include "client/cli/formats/word_vectors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "client/cli/formats/cursor.h"
#include "client/cli/formats/fields.h"
#include "proto/status.h"

namespace embedserve::formats {
namespace {

class WordReader : public Reader {
 public:
  WordReader(Cursor cursor, const char* format, int64_t rows, int64_t dim)
      : Reader({format, rows, dim, v1::DTYPE_FLOAT32, true}), cursor_(std::move(cursor)) {}

  absl::StatusOr<Chunk> Next() final {
    const int64_t most = ChunkRows(done_);
    if (most == 0) {
      RETURN_IF_ERROR(CheckEnd());
      return Chunk{};
    }
    constexpr size_t kTokenBytes = 1 << 20;
    const int64_t dim = contents().dim;
    values_.resize(most * dim);
    tokens_.clear();
    int64_t rows = 0;
    for (; rows < most && tokens_.size() < kTokenBytes; ++rows, ++done_) {
      ASSIGN_OR_RETURN(const auto token, ReadRow(std::span(values_).subspan(rows * dim, dim)));
      tokens_.append(token.data(), token.size()).push_back('\n');
    }
    return Chunk{rows, values_.data(), tokens_};
  }

 protected:
  // Returns the row's token.
  virtual absl::StatusOr<absl::string_view> ReadRow(std::span<float> values) = 0;
  virtual absl::Status CheckEnd() = 0;

  absl::Status TooFewRows() const {
    return Invalid("its header promises ", contents().rows, " rows, but it ends after ", done_);
  }
  absl::Status TooManyRows() const {
    return Invalid("its header promises ", contents().rows, " rows, but more follow");
  }

  Cursor cursor_;

 private:
  int64_t done_ = 0;
  std::vector<float> values_;
  std::string tokens_;
};

class TextReader final : public WordReader {
 public:
  TextReader(Cursor cursor, int64_t rows, int64_t dim, bool has_header, bool dim_given)
      : WordReader(std::move(cursor), has_header ? "word2vec text" : "GloVe text", rows, dim),
        has_header_(has_header),
        dim_given_(dim_given) {}

  std::string Warning() const override {
    if (long_rows_ == 0) return "";
    return absl::StrCat("the token ends in a number on ", long_rows_, " of ", contents().rows,
                        " lines, first on ", first_long_row_);
  }

 private:
  absl::StatusOr<absl::string_view> ReadRow(std::span<float> values) override {
    ASSIGN_OR_RETURN(const absl::string_view line, cursor_.NextLine());
    if (line.empty()) return Here(TooFewRows());
    absl::StatusOr<absl::string_view> token = ParseRow(line, values);
    if (!token.ok()) return Here(token.status());
    if (!has_header_ && IsFraction(*token)) ++fractions_;
    if (CountTrailingNumbers(*token) > 0 && long_rows_++ == 0) {
      first_long_row_ = absl::StrCat("line ", cursor_.line_number(), ": ", Quoted(*token));
    }
    return token;
  }

  absl::Status CheckEnd() override {
    ASSIGN_OR_RETURN(const absl::string_view line, cursor_.NextLine());
    if (!line.empty()) return Here(TooManyRows());
    if (dim_given_) return absl::OkStatus();
    if (2 * fractions_ > contents().rows) {
      return Invalid(
          "most of its lines start with a decimal number. If those are tokens, pass --dim=",
          contents().dim, "; save rows without tokens as .npy");
    }
    if (2 * long_rows_ <= contents().rows) return absl::OkStatus();
    return Invalid("its first line says that a row has ", contents().dim, " values, but then ",
                   Warning(), ". If that is right, pass --dim=", contents().dim);
  }

  absl::Status Here(const absl::Status& status) const {
    return Prefixed(status, "line ", cursor_.line_number(), ": ");
  }

  bool has_header_;
  bool dim_given_;
  // Tokens such as "0.5". If most are, the file is a bare matrix and they are its first column.
  int64_t fractions_ = 0;
  // Rows with more numbers than dim. A token may be "route 66", but most being so is a wrong dim.
  int64_t long_rows_ = 0;
  std::string first_long_row_;
};

class BinaryReader final : public WordReader {
 public:
  using WordReader::WordReader;

 private:
  absl::StatusOr<absl::string_view> ReadRow(std::span<float> values) override {
    ASSIGN_OR_RETURN(absl::string_view bytes, cursor_.Peek());
    // The original tool ends each row with a newline, and some others do not.
    if (absl::StartsWith(bytes, "\n")) {
      bytes.remove_prefix(1);
      cursor_.Skip(1);
    }
    const absl::string_view token = bytes.substr(0, bytes.find(' '));
    const int64_t size = token.size() + 1 + values.size_bytes();
    if (size > cursor_.remaining()) return Here(TooFewRows());
    if (size > std::ssize(bytes) || absl::StrContains(token, '\n')) {
      return Here(Invalid("a token should start here, not ", Quoted(token)));
    }
    std::memcpy(values.data(), &bytes[token.size() + 1], values.size_bytes());
    int finite = 1;  // With no early exit, the loop vectorises.
    for (const float value : values) finite &= int{std::isfinite(value)};
    if (finite == 0) return Here(Invalid("a value of ", Quoted(token), " is not a finite float32"));
    cursor_.Skip(size);
    return token;
  }

  absl::Status CheckEnd() override {
    ASSIGN_OR_RETURN(const absl::string_view line, cursor_.NextLine());
    return line.empty() ? absl::OkStatus() : Here(TooManyRows());
  }

  absl::Status Here(const absl::Status& status) const {
    return Prefixed(status, "offset ", cursor_.offset(), ", read as word2vec binary: ");
  }
};

// Whether it has a control character, or two bytes that cannot be neighbours in UTF-8.
bool LooksBinary(absl::string_view bytes) {
  uint8_t last = 0;
  for (const uint8_t byte : bytes) {
    const bool continues = (byte & 0xc0) == 0x80;
    if (byte < ' ' && !absl::ascii_isspace(byte)) return true;
    if (continues ? last < 0x80 : last >= 0xc0) return true;
    last = byte;
  }
  return false;
}

// Text may have any bytes in its tokens, so a first row that reads as text decides. Text whose
// first row is faulty must still be refused as text, and not be taken for raw floats.
bool IsBinary(Cursor cursor, int64_t dim) {
  if (!LooksBinary(cursor.Peek().value_or(""))) return false;
  return CountTrailingNumbers(cursor.NextLine().value_or("")) < std::min<int64_t>(dim, 2);
}

absl::StatusOr<std::unique_ptr<Reader>> OpenAfterHeader(Cursor cursor, int64_t rows, int64_t dim,
                                                        bool dim_given) {
  RETURN_IF_ERROR(Prefixed(CheckShape(rows, dim), "line ", cursor.line_number(), ": "));
  // Keeps the server from making room for rows that cannot be there.
  if (rows > cursor.remaining() / (2 * dim)) {
    return Invalid("line ", cursor.line_number(), ": its header promises ", rows, " rows of ", dim,
                   " values, but only ", cursor.remaining(), " bytes follow");
  }
  if (IsBinary(cursor, dim)) {
    return std::make_unique<BinaryReader>(std::move(cursor), "word2vec binary", rows, dim);
  }
  return std::make_unique<TextReader>(std::move(cursor), rows, dim, /*has_header=*/true, dim_given);
}

absl::StatusOr<int64_t> InferDim(absl::string_view line) {
  const int64_t dim = CountTrailingNumbers(line);
  std::vector<float> values(std::max<int64_t>(dim, 1));
  const absl::StatusOr<absl::string_view> token = ParseRow(line, values);
  if (!token.ok()) {
    return Prefixed(token.status(), dim > 0 ? "" : "it is not safetensors, .npy or word vectors: ");
  }
  return dim;
}

absl::StatusOr<int64_t> CountLines(Cursor cursor) {
  for (int64_t count = 0;; ++count) {
    ASSIGN_OR_RETURN(const absl::string_view line, cursor.NextLine());
    if (line.empty()) return count;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Reader>> OpenWordVectors(const Input& file, int dim) {
  constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";
  Cursor start(file);
  ASSIGN_OR_RETURN(const absl::string_view head, start.Peek());
  if (absl::StartsWith(head, kByteOrderMark)) start.Skip(kByteOrderMark.size());

  Cursor cursor = start;
  ASSIGN_OR_RETURN(const absl::string_view line, cursor.NextLine());
  if (line.empty()) return Invalid("it is empty");
  int64_t rows = 0;
  int64_t width = 0;
  if (absl::string_view rest = line;
      absl::SimpleAtoi(TakeLastField(rest), &width) && absl::SimpleAtoi(rest, &rows)) {
    return OpenAfterHeader(std::move(cursor), rows, width, dim != 0);
  }
  const absl::StatusOr<int64_t> found = dim != 0 ? absl::StatusOr<int64_t>(dim) : InferDim(line);
  RETURN_IF_ERROR(Prefixed(found.status(), "line ", cursor.line_number(), ": "));
  ASSIGN_OR_RETURN(rows, CountLines(start));
  RETURN_IF_ERROR(CheckShape(rows, *found));
  return std::make_unique<TextReader>(std::move(start), rows, *found, /*has_header=*/false,
                                      dim != 0);
}

}  // namespace embedserve::formats
