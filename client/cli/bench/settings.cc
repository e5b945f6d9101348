#include "client/cli/bench/settings.h"

#include <initializer_list>
#include <string>
#include <type_traits>

#include "absl/flags/flag.h"
#include "client/cli/flags.h"
#include "proto/status.h"

ABSL_FLAG(std::string, op, "lookup",
          "bench: lookup, push, train (a lookup, then a push) or sample");
ABSL_FLAG(std::string, pooling, "sum", "bench: sum, mean, max or none");
ABSL_FLAG(int, batch, 16, "bench: bags, or draws, for each table in a request");
ABSL_FLAG(int, ids_per_bag, 0, "bench: 1 if not given, or MLPerf's with --dlrm");
ABSL_FLAG(std::string, ids, "zipf", "bench: zipf or uniform");
ABSL_FLAG(int, clients, 0, "bench: requests in flight, at most; 1 if not given, or 16 with --rate");
ABSL_FLAG(double, rate, 0,
          "bench: requests a second, timed from when each is due. If not given, each client sends "
          "again when it is answered");
ABSL_FLAG(absl::Duration, duration, absl::Seconds(10), "bench: how long to measure");
ABSL_FLAG(absl::Duration, warmup, absl::Seconds(1), "bench: how long to send before measuring");
ABSL_FLAG(bool, modify, false, "bench: allow random gradients to be pushed to the named tables");
ABSL_FLAG(bool, dlrm, false, "bench: make the 26 tables of MLPerf's DLRM-DCNv2");
ABSL_FLAG(int, tables, 1, "bench: how many tables to make");
ABSL_FLAG(int64_t, rows, 500'000,
          "bench: rows of each table to make; with --dlrm, at most. Also the most keys to use of a "
          "named hashed table");
ABSL_FLAG(bool, hashed, false, "bench: make hashed tables, full of 64-bit keys");
ABSL_FLAG(std::string, optimizer, "sgd",
          "bench: sgd, adagrad, rowwise_adagrad or adam, for the tables to make and push to");

namespace embedserve::cli::bench {
namespace {

template <class T>
absl::StatusOr<T> InRange(const absl::Flag<T>& flag, std::type_identity_t<T> least,
                          std::type_identity_t<T> most) {
  const T value = absl::GetFlag(flag);
  if (value >= least && value <= most) return value;
  return Invalid("--", absl::GetFlagReflectionHandle(flag).Name(), " is ",
                 absl::UnparseFlag<T>(value), ", but must be from ", absl::UnparseFlag<T>(least),
                 " to ", absl::UnparseFlag<T>(most));
}

absl::Status RefuseGiven(std::initializer_list<const char*> flags, const char* reason) {
  for (const char* flag : flags) {
    if (FlagIsGiven(flag)) return Invalid("--", flag, " ", reason);
  }
  return absl::OkStatus();
}

absl::StatusOr<RequestShape> ReadShape() {
  RequestShape shape;
  ASSIGN_OR_RETURN(shape.operation, Choose<Operation>("op", absl::GetFlag(FLAGS_op),
                                                      {{"lookup", Operation::kLookup},
                                                       {"push", Operation::kPush},
                                                       {"train", Operation::kTrain},
                                                       {"sample", Operation::kSample}}));
  ASSIGN_OR_RETURN(shape.pooling, Choose<v1::Pooling>("pooling", absl::GetFlag(FLAGS_pooling),
                                                      {{"sum", v1::POOLING_SUM},
                                                       {"mean", v1::POOLING_MEAN},
                                                       {"max", v1::POOLING_MAX},
                                                       {"none", v1::POOLING_UNSPECIFIED}}));
  ASSIGN_OR_RETURN(shape.batch, InRange(FLAGS_batch, 1, 1 << 26));
  ASSIGN_OR_RETURN(shape.zipf, Choose<bool>("ids", absl::GetFlag(FLAGS_ids),
                                            {{"zipf", true}, {"uniform", false}}));
  if (shape.operation == Operation::kSample) {
    RETURN_IF_ERROR(RefuseGiven({"pooling", "ids", "ids_per_bag"}, "is not for --op=sample"));
  }
  return shape;
}

absl::StatusOr<Load> ReadLoad() {
  Load load;
  ASSIGN_OR_RETURN(load.rate, InRange(FLAGS_rate, 0, 1e9));
  ASSIGN_OR_RETURN(load.clients, InRange(FLAGS_clients, 0, 1024));
  if (load.clients == 0) load.clients = load.rate > 0 ? 16 : 1;
  ASSIGN_OR_RETURN(load.duration,
                   InRange(FLAGS_duration, absl::Milliseconds(1), absl::Hours(1000)));
  return load;
}

absl::StatusOr<v1::Optimizer> ReadOptimizer() {
  using v1::Optimizer;
  ASSIGN_OR_RETURN(const int kind, Choose<int>("optimizer", absl::GetFlag(FLAGS_optimizer),
                                               {{"sgd", Optimizer::kSgd},
                                                {"adagrad", Optimizer::kAdagrad},
                                                {"rowwise_adagrad", Optimizer::kRowwiseAdagrad},
                                                {"adam", Optimizer::kAdam}}));
  Optimizer optimizer;
  Optimizer::GetReflection()->MutableMessage(&optimizer,
                                             Optimizer::descriptor()->FindFieldByNumber(kind));
  return optimizer;
}

absl::Status ReadTemporary(const Arguments& arguments, bool pushes, Settings& settings) {
  settings.hashed = absl::GetFlag(FLAGS_hashed);
  ASSIGN_OR_RETURN(const v1::Dtype dtype, ChooseDtype(arguments.dtype, v1::DTYPE_FLOAT32));
  settings.definition.set_dtype(dtype);
  if (pushes) {
    ASSIGN_OR_RETURN(*settings.definition.mutable_optimizer(), ReadOptimizer());
  } else {
    RETURN_IF_ERROR(RefuseGiven({"optimizer"}, "is for --op=push and --op=train"));
  }
  const int dim = arguments.dim != 0 ? arguments.dim : 128;
  if (dim < 1 || dim > 8192) return Invalid("--dim is ", dim, ", but must be from 1 to 8192");
  if (absl::GetFlag(FLAGS_dlrm)) {
    settings.temporary = DlrmTargets(settings.most_keys, dim);
    return RefuseGiven({"tables"}, "does not go with --dlrm, which has 26");
  }
  ASSIGN_OR_RETURN(const int count, InRange(FLAGS_tables, 1, 1 << 16));
  settings.temporary.assign(count, {.dim = dim, .rows = settings.most_keys});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const Arguments& arguments) {
  Settings settings;
  ASSIGN_OR_RETURN(settings.shape, ReadShape());
  ASSIGN_OR_RETURN(settings.load, ReadLoad());
  ASSIGN_OR_RETURN(settings.warmup, InRange(FLAGS_warmup, absl::ZeroDuration(), absl::Hours(1000)));
  ASSIGN_OR_RETURN(settings.ids_per_bag, InRange(FLAGS_ids_per_bag, 0, 1 << 26));
  ASSIGN_OR_RETURN(settings.most_keys, InRange(FLAGS_rows, 1, int64_t{1} << 32));
  const Operation operation = settings.shape.operation;
  const bool pushes = operation == Operation::kPush || operation == Operation::kTrain;
  if (arguments.operands.empty()) {
    RETURN_IF_ERROR(ReadTemporary(arguments, pushes, settings));
    return settings;
  }
  RETURN_IF_ERROR(RefuseGiven({"dlrm", "tables", "hashed", "dim", "dtype", "optimizer"},
                              "describes temporary tables, so name none"));
  if (pushes && !absl::GetFlag(FLAGS_modify)) {
    return Invalid("pushing random gradients would spoil table ", arguments.operands[0],
                   ". Name no table to use a temporary one, or pass --modify");
  }
  return settings;
}

}  // namespace embedserve::cli::bench
