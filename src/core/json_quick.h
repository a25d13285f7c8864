#pragma once

#include <optional>
#include <string_view>

#include "core/json.h"

namespace sailfin {

/// Reads with Boost's parser, which scans strings many bytes at a time. Gives nothing for malformed
/// text, and for what it might read differently from parse_json's other parser.
std::optional<Json> parse_json_quickly(std::string_view text);

}  // namespace sailfin
