// embedctl import.
#include <filesystem>
#include <iostream>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/format.h"
#include "client/cli/formats/reader.h"
#include "client/cli/interrupt.h"
#include "client/cli/output_file.h"
#include "client/cli/progress.h"
#include "proto/status.h"
#include "proto/tensor.h"

namespace embedserve::cli {
namespace {

// The definition to send. An existing table keeps its own, so --dtype must not contradict that.
absl::StatusOr<v1::Table> Define(const Client& client, const Arguments& arguments,
                                 const formats::Contents& contents) {
  const v1::Dtype of_file =
      contents.dtype == v1::DTYPE_FLOAT64 ? v1::DTYPE_FLOAT32 : contents.dtype;
  ASSIGN_OR_RETURN(const v1::Dtype dtype, ChooseDtype(arguments.dtype, of_file));
  v1::Table table;
  table.set_name(arguments.operands[0]);
  if (!contents.has_keys) table.set_rows(contents.rows);
  table.set_dim(static_cast<int>(contents.dim));
  table.set_dtype(dtype);
  const absl::StatusOr<v1::TableInfo> existing = client.GetTable(table.name());
  if (absl::IsNotFound(existing.status())) return table;
  RETURN_IF_ERROR(existing.status());
  const v1::Table& kept = existing->definition();
  if (kept.has_rows() != table.has_rows()) {
    return Invalid("table ", table.name(),
                   kept.has_rows() ? " is indexed, and would lose the keys of "
                                   : " is hashed, but there are no keys (--keys) for ",
                   arguments.operands[1], "; drop the table, or choose another name");
  }
  if (kept.rows() != table.rows() || kept.dim() != table.dim() ||
      (!arguments.dtype.empty() && kept.dtype() != dtype)) {
    return Invalid("table ", table.name(), " keeps its definition, ", FormatShape(*existing),
                   ", but the import of ", arguments.operands[1], " is ",
                   FormatShape(table, contents.rows), "; drop the table, or choose another name");
  }
  return table;
}

absl::StatusOr<std::unique_ptr<OutputFile>> CreateVocabulary(const std::string& path,
                                                             const Arguments& arguments) {
  if (std::error_code error; std::filesystem::equivalent(path, arguments.operands[1], error)) {
    return Invalid(path, " is the file being imported");
  }
  return OutputFile::Create(path, arguments.overwrite);
}

// `vocabulary` may be null.
absl::StatusOr<v1::TableInfo> Upload(const Client& client, const Arguments& arguments,
                                     const v1::Table& table, formats::Reader& reader,
                                     OutputFile* vocabulary) {
  Progress progress("Importing", reader.contents().rows);
  bool committing = false;
  const auto next_rows = [&]() -> absl::StatusOr<ImportChunk> {
    const absl::StatusOr<formats::Chunk> chunk = reader.Next();
    RETURN_IF_ERROR(Prefixed(chunk.status(), arguments.operands[1], ": "));
    if (vocabulary != nullptr) {
      RETURN_IF_ERROR(chunk->rows > 0 ? vocabulary->Append(chunk->tokens) : vocabulary->Sync());
    }
    if (Interrupted()) return absl::CancelledError("interrupted");
    progress.Advance(chunk->rows);
    committing = chunk->rows == 0;
    if (committing) return ImportChunk();
    return ImportChunk{
        {reader.contents().dtype, chunk->values, {chunk->rows, table.dim()}},
        chunk->keys != nullptr ? ArrayView(chunk->keys, {chunk->rows}) : ArrayView()};
  };
  // The commit takes as long as the server's disk does. Leaving it would lose the vocabulary of a
  // table that may then exist.
  absl::StatusOr<v1::TableInfo> info =
      client.ImportTable({table, arguments.replace, next_rows},
                         {absl::InfiniteDuration(), [&] { return !committing && Interrupted(); }});
  const absl::Status& status = info.status();
  if (committing && absl::IsUnavailable(status)) {
    return Prefixed(status, "all rows were sent, and may or may not have been imported: ");
  }
  RETURN_IF_ERROR(WithFlagHint(status, "--replace"));
  return info;
}

}  // namespace

absl::Status Import(const Client& client, const Arguments& arguments) {
  const std::string& path = arguments.operands[1];
  const auto opened = formats::OpenReader(path, {arguments.tensor, arguments.dim, arguments.keys});
  RETURN_IF_ERROR(Prefixed(opened.status(), path, ": "));
  formats::Reader& reader = **opened;
  const formats::Contents& contents = reader.contents();
  if (!contents.has_tokens && !arguments.vocabulary.empty()) {
    return Invalid(path, ": it has no tokens for --vocabulary");
  }
  ASSIGN_OR_RETURN(const v1::Table table, Define(client, arguments, contents));

  CatchInterrupts();
  const std::string vocabulary_path =
      arguments.vocabulary.empty() ? table.name() + ".vocab" : arguments.vocabulary;
  std::unique_ptr<OutputFile> vocabulary;
  if (contents.has_tokens) {
    auto created = CreateVocabulary(vocabulary_path, arguments);
    RETURN_IF_ERROR(Prefixed(created.status(), "the tokens need a file (--vocabulary=PATH): "));
    vocabulary = *std::move(created);
  }
  ASSIGN_OR_RETURN(const v1::TableInfo info,
                   Upload(client, arguments, table, reader, vocabulary.get()));

  const v1::Dtype stored = info.definition().dtype();
  std::cout << "Imported " << path << " (" << contents.format << ") into " << table.name() << ": "
            << FormatShape(info)
            << (stored == contents.dtype ? "" : ", from " + DtypeName(contents.dtype)) << ".\n";
  if (info.saturated() > 0) {
    std::cout << "Clamped " << FormatCount(info.saturated(), "value") << " to the range of "
              << DtypeName(stored) << ".\n";
  }
  if (const std::string warning = reader.Warning(); !warning.empty()) {
    std::cerr << "embedctl: warning: " << path << ": " << warning << "\n";
  }
  if (vocabulary == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(Prefixed(vocabulary->Publish(), "the table was imported, but not its tokens: "));
  std::cout << "Wrote its tokens to " << vocabulary_path << ".\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
