#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

namespace sailfin {

/// From now on, each line of the log is a JSON object.
void log_as_json();

/// A member that a line has only as JSON.
struct LogField {
  std::string_view name;
  std::variant<std::string_view, int, double> value;
};

void log_with_fields(std::string_view message, std::initializer_list<LogField> fields);

/// Says why the program is about to exit with a failure.
void log_last_error(std::string_view reason);

}  // namespace sailfin
