#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace sailfin {

enum class LogLevel { kInfo, kWarning, kError };

/// Writes one line to standard error.
void write_log(LogLevel level, std::string_view message);

void log_only_errors_on_this_thread();

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sailfin
