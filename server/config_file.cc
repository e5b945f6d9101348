#include "server/config_file.h"

#include <yaml-cpp/yaml.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <set>
#include <utility>

#include "absl/flags/marshalling.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "proto/status.h"
#include "server/tables/definition.h"

namespace embedserve::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Returns whether `text` is a value of the field.
bool Set(Message& message, const FieldDescriptor& field, const std::string& text) {
  const Reflection& reflection = *message.GetReflection();
  const auto set = [&]<class T>(void (Reflection::*setter)(Message*, const FieldDescriptor*, T)
                                    const) {
    T value{};
    std::string error;
    if (!absl::ParseFlag(text, &value, &error)) return false;
    (reflection.*setter)(&message, &field, value);
    return true;
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return set(&Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return set(&Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return set(&Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return set(&Reflection::SetDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return set(&Reflection::SetBool);
    case FieldDescriptor::CPPTYPE_STRING:
      reflection.SetString(&message, &field, text);
      return true;
    case FieldDescriptor::CPPTYPE_ENUM: {  // As DTYPE_FLOAT16, or float16.
      const auto& type = *field.enum_type();
      const auto* value = type.FindValueByName(text);
      if (value == nullptr) {
        value = type.FindValueByName(absl::AsciiStrToUpper(absl::StrCat(type.name(), "_", text)));
      }
      if (value != nullptr) reflection.SetEnum(&message, &field, value);
      return value != nullptr;
    }
    default:
      return false;
  }
}

std::string Expected(const FieldDescriptor& field) {
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) return "a number";
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) return "true or false";
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) return "text";
  return field.enum_type() != nullptr ? "float32, float16, bfloat16, int8 or int4"
                                      : "a whole number, in digits alone";
}

bool TakesList(absl::string_view key) {
  return key == "devices" || key == "etcd" || absl::EndsWith(key, "_tokens");
}

class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  std::string Place(const YAML::Mark& mark) const {
    return absl::StrCat(path_, ":", mark.line + 1);
  }

  absl::StatusOr<ConfigFile> Read(const std::vector<YAML::Node>& documents) const {
    ConfigFile file;
    if (documents.empty()) return file;
    if (documents.size() > 1) return At(documents[1], "a second document starts here");
    RETURN_IF_ERROR(ForEach(documents[0], "the file", [&](const auto& key, const auto& value) {
      return key.Scalar() == "tables" ? AddTables(key, value, file) : AddEntry(key, value, file);
    }));
    return file;
  }

 private:
  using Visit = absl::FunctionRef<absl::Status(const YAML::Node& key, const YAML::Node& value)>;

  template <class... Parts>
  absl::Status At(const YAML::Node& node, const Parts&... parts) const {
    return Invalid(Place(node.Mark()), ": ", parts...);
  }

  absl::Status ForEach(const YAML::Node& map, absl::string_view what, Visit visit) const {
    if (!map.IsMap() && !map.IsNull()) return At(map, what, " must be lines of \"key: value\"");
    std::set<std::string> keys;
    for (const auto& entry : map) {
      const std::string& key = entry.first.Scalar();
      // Such a key has its value in it.
      if (absl::StrContains(key, ":")) return At(entry.first, "a colon needs a space after it");
      if (!keys.insert(key).second) return At(entry.first, key, " is given twice");
      RETURN_IF_ERROR(visit(entry.first, entry.second));
    }
    return absl::OkStatus();
  }

  absl::Status AddEntry(const YAML::Node& key, const YAML::Node& value, ConfigFile& file) const {
    std::vector<YAML::Node> items = {value};
    if (value.IsSequence() && value.size() > 1 && !TakesList(key.Scalar())) {
      return At(key, key.Scalar(), " takes one value, not a list");
    }
    if (value.IsSequence()) items = std::vector<YAML::Node>(value.begin(), value.end());
    std::vector<std::string> texts;
    for (const YAML::Node& item : items) {
      if (!item.IsScalar()) return At(key, key.Scalar(), " needs a value, or a list of values");
      if (absl::StrContains(item.Scalar(), "${")) {
        return At(key, "variables are not expanded here; set EMBEDSERVE_",
                  absl::AsciiStrToUpper(key.Scalar()), " instead");
      }
      texts.push_back(item.Scalar());
    }
    file.entries.push_back({Place(key.Mark()), key.Scalar(), absl::StrJoin(texts, ",")});
    return absl::OkStatus();
  }

  absl::Status AddTables(const YAML::Node& key, const YAML::Node& list, ConfigFile& file) const {
    if (!list.IsSequence() && !list.IsNull()) return At(key, "tables must be a list");
    std::set<std::string> names;
    for (const YAML::Node& node : list) {
      auto& [place, table] = file.tables.emplace_back(DeclaredTable{Place(node.Mark())});
      RETURN_IF_ERROR(Fill(node, "a table", table));
      RETURN_IF_ERROR(Prefixed(CompleteDefinition(table).status(), place, ": "));
      if (!names.insert(table.name()).second) return At(node, table.name(), " is declared twice");
    }
    return absl::OkStatus();
  }

  absl::Status Fill(const YAML::Node& map, absl::string_view what, Message& message) const {
    return ForEach(map, what, [&](const YAML::Node& key, const YAML::Node& value) {
      const std::string& name = key.Scalar();
      const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(name);
      if (field == nullptr) field = message.GetDescriptor()->FindFieldByCamelcaseName(name);
      if (field == nullptr) return At(key, what, " has no option ", name);
      const auto* choice = field->real_containing_oneof();
      if (choice != nullptr && message.GetReflection()->HasOneof(message, choice)) {
        return At(key, name, " is a second kind of ", what);
      }
      if (field->message_type() != nullptr) {
        return Fill(value, name, *message.GetReflection()->MutableMessage(&message, field));
      }
      if (value.IsScalar() && Set(message, *field, value.Scalar())) return absl::OkStatus();
      return At(key, name, " cannot be \"", value.Scalar(), "\", but must be ", Expected(*field));
    });
  }

  const std::string path_;
};

}  // namespace

absl::StatusOr<ConfigFile> ConfigFile::Read(const std::string& path) {
  std::ifstream in(path, std::ios::binary);
  in.peek();  // A folder opens, and fails only here.
  if (in.fail()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path));
  const std::string text(std::istreambuf_iterator<char>(in), {});
  const Reader reader(path);
  try {
    return reader.Read(YAML::LoadAll(text));
  } catch (const YAML::Exception& error) {
    // After a colon the parser quotes the file.
    return Invalid(reader.Place(error.mark),
                   ": this is not YAML: ", error.msg.substr(0, error.msg.find(": ")),
                   absl::StrContains(text, "\n\t") ? "; it cannot be indented with tabs" : "");
  }
}

}  // namespace embedserve::server
