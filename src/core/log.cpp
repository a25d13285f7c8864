#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>

namespace sailfin {
namespace {

thread_local bool logs_only_errors = false;

spdlog::logger make_logger() {
  spdlog::logger logger("sailfin", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern("%m-%d %H:%M:%S.%e %^%l%$: %v");
  return logger;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  if (level == LogLevel::kError) return spdlog::level::err;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::info;
}

}  // namespace

void log_only_errors_on_this_thread() { logs_only_errors = true; }

void write_log(LogLevel level, std::string_view message) {
  if (logs_only_errors && level != LogLevel::kError) return;
  static spdlog::logger logger = make_logger();
  logger.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace sailfin
