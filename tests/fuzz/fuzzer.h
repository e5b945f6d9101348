// What each fuzzer defines, and what it can use. fuzzer.cc connects it to libFuzzer.
#pragma once

#include <google/protobuf/message.h>

#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "inputs.pb.h"

namespace embedserve::fuzz {

// An empty message of the fuzzer's type.
std::unique_ptr<google::protobuf::Message> NewInput();

// Valid inputs, in text format.
std::vector<std::string> Seeds();

// Checks the parser's properties on one input. Returns why the parser refused it, if it did.
absl::Status Test(const google::protobuf::Message& input);

// Each aborts, which makes libFuzzer save the input.
void Check(bool holds, absl::string_view property,
           std::source_location where = std::source_location::current());
void CheckSame(absl::string_view one, absl::string_view other, absl::string_view property,
               std::source_location where = std::source_location::current());
void CheckOk(const absl::Status& status,
             std::source_location where = std::source_location::current());

std::string ToText(const google::protobuf::Message& message);
void FromText(const std::string& text, google::protobuf::Message& message);

std::string Edited(std::string bytes, const google::protobuf::RepeatedPtrField<Edit>& edits);

template <class T>
std::string Raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace embedserve::fuzz
