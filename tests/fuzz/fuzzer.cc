#include "tests/fuzz/fuzzer.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tests/fuzz/mutator.h"

namespace embedserve::fuzz {

using google::protobuf::Message;
using google::protobuf::TextFormat;

void Check(bool holds, absl::string_view property, std::source_location where) {
  if (holds) return;
  std::cerr << where.file_name() << ":" << where.line() << ": check failed: " << property << "\n";
  std::abort();
}

void CheckSame(absl::string_view one, absl::string_view other, absl::string_view property,
               std::source_location where) {
  if (one == other) return;
  Check(false, absl::StrCat(property, "\n", absl::CEscape(one), "\n", absl::CEscape(other)), where);
}

void CheckOk(const absl::Status& status, std::source_location where) {
  Check(status.ok(), status.ToString(), where);
}

std::string ToText(const Message& message) {
  std::string text;
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  Check(printer.PrintToString(message, &text), "a message can be printed");
  return text;
}

void FromText(const std::string& text, Message& message) {
  Check(TextFormat::ParseFromString(text, &message), text);
}

std::string Edited(std::string bytes, const google::protobuf::RepeatedPtrField<Edit>& edits) {
  for (const Edit& edit : edits) {
    bytes.replace(edit.offset() % (bytes.size() + 1), edit.removed(), edit.inserted());
  }
  return bytes;
}

namespace {

// What is no message of the type, like libFuzzer's own first input, counts as an empty one.
std::unique_ptr<Message> Load(const uint8_t* data, size_t size) {
  std::unique_ptr<Message> input = NewInput();
  if (!TextFormat::ParseFromString({data, data + size}, input.get())) input->Clear();
  return input;
}

// Returns 0, which libFuzzer takes as a failed mutation, if it does not fit.
size_t Store(const Message& input, uint8_t* data, size_t room) {
  const std::string text = ToText(input);
  return text.size() > room ? 0 : std::ranges::copy(text, data).out - data;
}

}  // namespace

// Puts the seeds into the corpus, which is the last argument. If one were refused, the fuzzer might
// never get past the parser's first check.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : Seeds()) {
    const std::unique_ptr<Message> input = NewInput();
    FromText(seed, *input);
    const absl::Status status = Test(*input);
    Check(status.ok(), absl::StrCat("a seed is valid: ", status.ToString(), "\n", seed));
    std::ofstream(corpus / absl::StrCat("seed-", ++number)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Test(*Load(data, size)).IgnoreError();
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  const std::unique_ptr<Message> input = Load(data, size);
  Random random(seed);
  do {
    Mutate(*input, random);
  } while (random() % 3 == 0);
  return Store(*input, data, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size,
                                            uint8_t* data, size_t room, unsigned seed) {
  const std::unique_ptr<Message> input = Load(first, first_size);
  Random random(seed);
  Graft(*Load(second, second_size), *input, random);
  return Store(*input, data, room);
}

}  // namespace embedserve::fuzz
