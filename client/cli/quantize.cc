// embedctl quantize.
#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/format.h"
#include "proto/status.h"

namespace embedserve::cli {

absl::Status Quantize(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::Dtype dtype,
                   Choose<v1::Dtype>("dtype", arguments.dtype.empty() ? "int8" : arguments.dtype,
                                     {{"int8", v1::DTYPE_INT8}, {"int4", v1::DTYPE_INT4}}));
  const QuantizeRequest request = {arguments.operands[0], arguments.operands[1], dtype,
                                   arguments.replace};
  ASSIGN_OR_RETURN(const v1::TableInfo source, client.GetTable(request.table));
  const auto copy = client.QuantizeTable(request, {absl::InfiniteDuration()});
  RETURN_IF_ERROR(WithFlagHint(copy.status(), "--replace"));
  std::cout << "Quantised " << request.table << " into " << request.into << ": "
            << FormatShape(*copy) << ", " << FormatBytes(Total(*copy, &v1::TableInfo::Shard::bytes))
            << " from " << FormatBytes(Total(source, &v1::TableInfo::Shard::bytes)) << ".\n";
  return absl::OkStatus();
}

}  // namespace embedserve::cli
