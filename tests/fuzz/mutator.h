// Changes a message field by field. Changing its bytes would nearly always make it no message.
#pragma once

#include <google/protobuf/message.h>

#include <random>
#include <vector>

namespace embedserve::fuzz {

using Random = std::minstd_rand;

// `root` and all the messages in it.
std::vector<google::protobuf::Message*> Parts(google::protobuf::Message& root);

// Sets, changes, repeats or clears one field, at any depth.
void Mutate(google::protobuf::Message& root, Random& random);

// Merges a part of `donor` into a part of `root` that has its type.
void Graft(google::protobuf::Message& donor, google::protobuf::Message& root, Random& random);

}  // namespace embedserve::fuzz
