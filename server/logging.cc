#include "server/logging.h"

#include <google/protobuf/stubs/common.h>
#include <spdlog/formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <yaml-cpp/emitter.h>

#include <memory>
#include <string>

#include "absl/flags/flag.h"
#include "absl/time/time.h"
#include "proto/status.h"

// From then on protobuf, like the gRPC that goes with it, logs through Abseil.
#define EMBEDSERVE_LIBRARIES_USE_ABSEIL_LOG (GOOGLE_PROTOBUF_VERSION >= 4022000)
#if EMBEDSERVE_LIBRARIES_USE_ABSEIL_LOG
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#endif

ABSL_FLAG(std::string, log_format, "text", "text, or json for one object on each line.");
ABSL_FLAG(std::string, log_level, "info", "The least to log: info, warning or error.");

namespace embedserve::server {
namespace {

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
    const auto text = [](spdlog::string_view_t view) {
      return std::string(view.data(), view.size());
    };
    YAML::Emitter json;  // It replaces bytes that are not UTF-8.
    json.SetOutputCharset(YAML::EscapeAsJson);
    json.SetStringFormat(YAML::DoubleQuoted);
    json << YAML::Flow << YAML::BeginMap << "time"
         << absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time),
                             absl::UTCTimeZone())
         << "level" << text(spdlog::level::to_string_view(entry.level)) << "message"
         << text(entry.payload) << YAML::EndMap;
    line.append(json.c_str(), json.c_str() + json.size());
    line.push_back('\n');
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<JsonFormatter>();
  }
};

// What they call an error is mostly a caller's, such as a failed handshake.
void HearLibraries() {
  // The logger must last for their threads, which go on during exit.
  static const auto* const logger = new auto(spdlog::default_logger());
#if EMBEDSERVE_LIBRARIES_USE_ABSEIL_LOG
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      (*logger)->warn("{}: {}", entry.source_basename(), entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
#else
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { (*logger)->warn("gRPC: {}", entry->message); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel /*level*/, const char* /*file*/, int /*line*/,
         const std::string& message) { (*logger)->warn("protobuf: {}", message); });
#endif
}

}  // namespace

absl::Status StartLogging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("embedserve"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
  HearLibraries();

  const std::string format = absl::GetFlag(FLAGS_log_format);
  if (format != "text" && format != "json") return Invalid("--log_format must be text or json");
  if (format == "json") spdlog::set_formatter(std::make_unique<JsonFormatter>());
  const spdlog::level::level_enum level = spdlog::level::from_str(absl::GetFlag(FLAGS_log_level));
  if (level > spdlog::level::err) return Invalid("--log_level must be info, warning or error");
  spdlog::set_level(level);
  return absl::OkStatus();
}

}  // namespace embedserve::server
