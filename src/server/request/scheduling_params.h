#pragma once

#include <span>
#include <string>
#include <string_view>

#include "sailfin/request.h"
#include "server/request/fields.h"

namespace sailfin {

/// How a route reads `priority`.
enum class Urgency { kLowerFirst, kHigherFirst };

/// One text for `cache_salt` and `extra_key`. Throws RequestError.
std::string read_cache_salt(const JsonField& fields);

/// The `cache_salt` in such a text, which may be empty. With an `extra_key`, it is the whole text.
std::string_view plain_salt(std::string_view text);

/// Gives each request the priority and the cache salt that `fields` ask for. Throws RequestError.
void read_scheduling_params(const JsonField& fields, Urgency urgency, std::span<Request> requests);

}  // namespace sailfin
