#pragma once

#include <string>
#include <string_view>

#include "server/http/http.h"

namespace sailfin {

/// An error in OpenAI's shape. `param` is the request field at fault, if there is a single one.
ResponsePart error_response(HttpStatus status, std::string_view message,
                            std::string_view param = {});

/// A 503 with Retry-After, for a request that may succeed later or elsewhere.
ResponsePart busy_response(std::string_view reason);

inline constexpr std::string_view kLastEvent = "data: [DONE]\n\n";

/// Ends a stream that has begun, and so can no longer have the status of `error`.
std::string last_events(const ResponsePart& error);

}  // namespace sailfin
