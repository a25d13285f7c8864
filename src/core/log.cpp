#include "core/log.h"

#include <fmt/chrono.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <memory>

#include "core/json_text.h"
#include "core/log_format.h"

namespace sailfin {
namespace {

thread_local bool logs_only_errors = false;
std::atomic<bool> writes_json = false;

spdlog::logger make_logger() {
  spdlog::logger logger("sailfin", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern("%m-%d %H:%M:%S.%e %^%l%$: %v");
  return logger;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  if (level == LogLevel::kError) return spdlog::level::err;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::info;
}

/// The keys are those of vLLM's lines.
void write_json(LogLevel level, std::string_view message, std::initializer_list<LogField> fields) {
  using namespace std::chrono;
  const auto now = system_clock::now();
  const char* lesser = level == LogLevel::kWarning ? "WARNING" : "INFO";
  Json line = {{"asctime", fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)),
                                       (floor<milliseconds>(now) - floor<seconds>(now)).count())},
               {"levelname", level == LogLevel::kError ? "ERROR" : lesser},
               {"name", "sailfin"},
               {"process", getpid()},
               {"message", message}};
  for (const LogField& field : fields) {
    std::visit([&](auto value) { line[std::string(field.name)] = value; }, field.value);
  }
  std::fputs((to_text(line) + "\n").c_str(), stderr);
}

void write_line(LogLevel level, std::string_view message, std::initializer_list<LogField> fields) {
  if (logs_only_errors && level != LogLevel::kError) return;
  if (writes_json) return write_json(level, message, fields);
  static spdlog::logger logger = make_logger();
  logger.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace

void log_only_errors_on_this_thread() { logs_only_errors = true; }

void log_as_json() { writes_json = true; }

void write_log(LogLevel level, std::string_view message) { write_line(level, message, {}); }

void log_with_fields(std::string_view message, std::initializer_list<LogField> fields) {
  write_line(LogLevel::kInfo, message, fields);
}

void log_last_error(std::string_view reason) {
  if (writes_json) return write_json(LogLevel::kError, reason, {});
  std::fputs(fmt::format("sailfin: error: {}\n", reason).c_str(), stderr);
}

}  // namespace sailfin
