#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/syntax/format.h"

namespace sailfin {

/// Finds the end of a JSON string, object or array, without checking what lies within.
class ValueScanner {
 public:
  /// Whether this byte is the value's last.
  bool ends_with(char byte) {
    if (is_escaped_) {
      is_escaped_ = false;
    } else if (is_in_string_) {
      is_escaped_ = byte == '\\';
      is_in_string_ = byte != '"';
    } else if (byte == '"') {
      is_in_string_ = true;
    } else if (byte == '{' || byte == '[') {
      ++depth_;
    } else if (byte == '}' || byte == ']') {
      --depth_;
    }
    return depth_ == 0 && !is_in_string_;
  }

 private:
  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

/// Reads {"name": "f", "arguments": {...}}, in either order, with "parameters" as another name for
/// "arguments". If `needs_arguments`, an object without them is no call.
std::unique_ptr<CallReader> read_json_call(bool needs_arguments);

/// Such a call up to its arguments, as templates write it.
std::string json_call_start(std::string_view name, std::string_view arguments_key);

}  // namespace sailfin
