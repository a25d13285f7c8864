#pragma once

#include <string>
#include <string_view>

#include "core/json.h"
#include "server/http/http.h"

namespace sailfin {

/// How the routes of one API write their errors and end their streams.
struct Protocol {
  std::string (*error_body)(const ApiError& error);
  /// If so, each event has an `event:` line, and no kLastEvent follows them.
  bool names_events = false;
  /// The event for a stream that is idle, if it has one.
  std::string_view ping;
  /// The header in which every response has an id, if there is one.
  std::string_view id_header;
};

/// OpenAI's shape, with the status as its `code`.
Json openai_error(const ApiError& error);
std::string openai_error_body(const ApiError& error);

inline constexpr Protocol kCompletionsProtocol = {.error_body = openai_error_body};

/// An error in OpenAI's shape, which with_protocol_errors changes to that of the request's route.
/// `param` is the request field at fault, if there is a single one.
ResponsePart error_response(HttpStatus status, std::string_view message,
                            std::string_view param = {});

/// A 503 with Retry-After, for a request that may succeed later or elsewhere. `refusal` is as in
/// ResponsePart.
ResponsePart busy_response(std::string_view refusal, std::string_view reason);

inline constexpr std::string_view kLastEvent = "data: [DONE]\n\n";

/// A server-sent event. `data` is one line.
std::string named_event(std::string_view name, std::string_view data);
/// One whose name is the `type` in `data`.
std::string named_event(const Json& data);

/// Ends a stream that has begun, and so can no longer have the status of `error`.
std::string last_events(const ApiError& error, const Protocol& protocol);

}  // namespace sailfin
