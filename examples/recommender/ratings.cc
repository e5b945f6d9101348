#include "examples/recommender/ratings.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace demo {
namespace {

// In the order by which rows are sorted.
constexpr std::array kColumns = {"userId", "timestamp", "movieId"};
using Row = std::array<int64_t, kColumns.size()>;

struct Header {
  char separator;
  size_t fields;
  std::array<size_t, kColumns.size()> positions;
};

// Without their quotes and surrounding blanks.
std::vector<std::string> SplitFields(absl::string_view line, char separator) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += c;
    }
  }
  for (std::string& field : fields) absl::StripAsciiWhitespace(&field);
  return fields;
}

// "User ID", "user_id" and "userId" are one name.
std::string Simplified(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{" ", ""}, {"_", ""}, {"-", ""}});
}

std::optional<Header> ParseHeader(absl::string_view line) {
  for (const char separator : {',', ';', '\t', '|'}) {
    const std::vector<std::string> names = SplitFields(line, separator);
    Header header = {separator, names.size()};
    for (size_t i = 0; i < kColumns.size(); ++i) {
      header.positions[i] =
          std::ranges::find(names, Simplified(kColumns[i]), Simplified) - names.begin();
    }
    if (std::ranges::max(header.positions) < names.size()) return header;
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<Row>> ParseRows(absl::string_view text) {
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  std::optional<Header> header;
  std::vector<Row> rows;
  int64_t number = 0;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    if (!header) {
      header = ParseHeader(line);
      continue;
    }
    const std::vector<std::string> fields = SplitFields(line, header->separator);
    const auto filled_from = [&](size_t first) {
      return std::any_of(fields.begin() + first, fields.end(), [](auto& f) { return !f.empty(); });
    };
    if (!filled_from(0)) continue;
    if (fields.size() <= std::ranges::max(header->positions) ||
        filled_from(std::min(header->fields, fields.size()))) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, " has ", fields.size(),
                                                     " fields, the header ", header->fields));
    }
    Row& row = rows.emplace_back();
    for (size_t i = 0; i < kColumns.size(); ++i) {
      const std::string& field = fields[header->positions[i]];
      // pandas writes whole numbers with ".0" once a column has held floats.
      if (absl::SimpleAtoi(absl::StripSuffix(field, ".0"), &row[i])) continue;
      return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", kColumns[i], " is '",
                                                     field, "', not a whole number in digits"));
    }
  }
  if (header) return rows;
  return absl::InvalidArgumentError(
      "no line names the columns userId, movieId and timestamp; the file must be CSV in UTF-8");
}

}  // namespace

absl::StatusOr<Ratings> ReadRatings(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path);
  absl::StatusOr<std::vector<Row>> rows = ParseRows((std::ostringstream() << file.rdbuf()).str());
  if (!rows.ok())
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", rows.status().message()));

  std::ranges::sort(*rows);
  std::map<int64_t, int64_t> numbers;
  Ratings ratings;
  std::optional<int64_t> last_user;
  for (const auto& [user, time, movie] : *rows) {
    if (user != last_user) ratings.users.emplace_back();
    last_user = user;
    ratings.users.back().push_back(numbers.emplace(movie, numbers.size()).first->second);
  }
  ratings.movies = std::ssize(numbers);
  return ratings;
}

Ratings GenerateRatings() {
  constexpr int kGenres = 40;
  constexpr int kMoviesInGenre = 50;
  Ratings ratings = {kGenres * kMoviesInGenre, std::vector<std::vector<int64_t>>(1000)};
  std::mt19937 random(1);
  for (std::vector<int64_t>& watched : ratings.users) {
    const auto favourite = random() % kGenres;
    while (watched.size() < 20) {
      const auto genre = random() % 10 == 0 ? random() % kGenres : favourite;
      const int64_t movie = genre * kMoviesInGenre + random() % kMoviesInGenre;
      if (std::ranges::count(watched, movie) == 0) watched.push_back(movie);
    }
  }
  return ratings;
}

}  // namespace demo
