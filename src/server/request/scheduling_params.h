#pragma once

#include <span>
#include <string>

#include "sailfin/request.h"
#include "server/request/fields.h"

namespace sailfin {

/// How a route reads `priority`.
enum class Urgency { kLowerFirst, kHigherFirst };

/// One text for `cache_salt` and `extra_key`. Throws RequestError.
std::string read_cache_salt(const JsonField& fields);

/// Gives each request the priority and the cache salt that `fields` ask for. Throws RequestError.
void read_scheduling_params(const JsonField& fields, Urgency urgency, std::span<Request> requests);

}  // namespace sailfin
