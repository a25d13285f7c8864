#pragma once

#include <span>

#include "sailfin/request.h"
#include "server/request/fields.h"

namespace sailfin {

/// How a route reads `priority`.
enum class Urgency { kLowerFirst, kHigherFirst };

/// Gives each request the priority and the cache salt that `fields` ask for. Throws RequestError.
void read_scheduling_params(const JsonField& fields, Urgency urgency, std::span<Request> requests);

}  // namespace sailfin
