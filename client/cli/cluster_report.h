// A cluster's description as text.
#pragma once

#include <string>

#include "embedserve/v1/cluster.pb.h"

namespace embedserve::cli {

// One line: its size, and what is amiss.
std::string Summarize(const v1::DescribeClusterResponse& cluster);

// That line, a table of the servers, and their problems.
std::string Report(const v1::DescribeClusterResponse& cluster);

}  // namespace embedserve::cli
