#pragma once

// What a request's body has beyond what JsonField reads. Ranges are the Engine's to check.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_field.h"
#include "sailfin/request.h"

namespace sailfin {

/// Throws RequestError unless `body` is a JSON object.
Json parse_body(std::string_view body);

// These throw RequestError, and give nothing for a field that is absent.
std::vector<TokenId> read_token_ids(const JsonField& field);
/// From an object whose keys are token ids.
std::map<TokenId, double> read_numbers_by_token(const JsonField& field);
std::vector<std::string> read_stop_strings(const JsonField& fields, const char* name);

}  // namespace sailfin
