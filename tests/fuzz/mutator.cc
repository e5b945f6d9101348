#include "tests/fuzz/mutator.h"

#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

// libFuzzer's own mutations, which know the values that the code has compared with.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace embedserve::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

template <class List>
auto Pick(const List& list, Random& random) {
  return list[random() % std::size(list)];
}

std::vector<const FieldDescriptor*> SetFields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

bool Changed(bool value, Random& /*random*/) { return !value; }

template <class Number>
Number Changed(Number value, Random& random) {
  using Limits = std::numeric_limits<Number>;
  if (random() % 4 == 0) {
    LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(&value), sizeof value, sizeof value);
    return value;
  }
  if (random() % 2 == 0) return static_cast<Number>(static_cast<int>(random() % 12) - 2);
  if constexpr (std::is_integral_v<Number>) {
    const uint64_t bits = Pick(std::vector<uint64_t>{static_cast<uint64_t>(value), Limits::max(),
                                                     uint64_t{1} << random() % 64},
                               random);
    return static_cast<Number>(bits + random() % 3 - 1);
  } else {
    return Pick(std::vector<Number>{value / 2, -value, Limits::max(), Limits::denorm_min(),
                                    Limits::infinity(), Limits::quiet_NaN(), 1e19, 3e38},
                random);
  }
}

std::string Changed(std::string bytes, Random& /*random*/) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

// Protobuf refuses a string that is not UTF-8 before our code sees it.
std::string ChangedText(const std::string& text, Random& random) {
  if (random() % 2 == 0)
    return {Pick(std::string("abhqn"), random)};  // The tables that seeds have.
  std::string changed = Changed(text, random);
  for (char& c : changed) c &= 0x7f;
  return changed;
}

void ChangeValue(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& reflection = *message.GetReflection();
  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  const int index = size > 0 && random() % 4 != 0 ? static_cast<int>(random() % size) : size;
  const auto change = [&]<class Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      if (field->type() == FieldDescriptor::TYPE_STRING) return ChangedText(value, random);
    }
    return Changed(value, random);
  };
#define CHANGE(TYPE, Name)                                                                        \
  case FieldDescriptor::CPPTYPE_##TYPE:                                                           \
    if (!field->is_repeated()) {                                                                  \
      return reflection.Set##Name(&message, field, change(reflection.Get##Name(message, field))); \
    }                                                                                             \
    if (index == size) reflection.Add##Name(&message, field, {});                                 \
    return reflection.SetRepeated##Name(                                                          \
        &message, field, index, change(reflection.GetRepeated##Name(message, field, index)))
  switch (field->cpp_type()) {
    CHANGE(INT32, Int32);
    CHANGE(INT64, Int64);
    CHANGE(UINT32, UInt32);
    CHANGE(UINT64, UInt64);
    CHANGE(FLOAT, Float);
    CHANGE(DOUBLE, Double);
    CHANGE(BOOL, Bool);
    CHANGE(ENUM, EnumValue);
    CHANGE(STRING, String);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      Message* part = field->is_repeated() ? reflection.AddMessage(&message, field)
                                           : reflection.MutableMessage(&message, field);
      if (index < size) part->CopyFrom(reflection.GetRepeatedMessage(message, field, index));
      Mutate(*part, random);
  }
#undef CHANGE
}

void Remove(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& reflection = *message.GetReflection();
  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  if (size == 0) return reflection.ClearField(&message, field);
  for (int i = static_cast<int>(random() % size); i + 1 < size; ++i) {
    reflection.SwapElements(&message, field, i, i + 1);
  }
  reflection.RemoveLast(&message, field);
}

}  // namespace

std::vector<Message*> Parts(Message& root) {
  std::vector<Message*> parts = {&root};
  for (size_t next = 0; next < parts.size(); ++next) {
    Message* part = parts[next];
    const Reflection& reflection = *part->GetReflection();
    for (const FieldDescriptor* field : SetFields(*part)) {
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) parts.push_back(reflection.MutableMessage(part, field));
      for (int i = 0; field->is_repeated() && i < reflection.FieldSize(*part, field); ++i) {
        parts.push_back(reflection.MutableRepeatedMessage(part, field, i));
      }
    }
  }
  return parts;
}

void Mutate(Message& root, Random& random) {
  Message& part = *Pick(Parts(root), random);
  const google::protobuf::Descriptor& type = *part.GetDescriptor();
  const std::vector<const FieldDescriptor*> set = SetFields(part);
  if (type.field_count() == 0) return;
  if (set.empty() || random() % 3 == 0) {
    return ChangeValue(part, type.field(static_cast<int>(random() % type.field_count())), random);
  }
  (random() % 5 == 0 ? Remove : ChangeValue)(part, Pick(set, random), random);
}

void Graft(Message& donor, Message& root, Random& random) {
  const Message& part = random() % 4 == 0 ? donor : *Pick(Parts(donor), random);
  std::vector<Message*> places = Parts(root);
  std::erase_if(places, [&](Message* at) { return at->GetDescriptor() != part.GetDescriptor(); });
  if (places.empty()) return;
  Message& place = *Pick(places, random);
  if (random() % 2 == 0) place.Clear();
  place.MergeFrom(part);
}

}  // namespace embedserve::fuzz
