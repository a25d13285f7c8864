#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "chat/syntax/format.h"
#include "server/api_error.h"
#include "server/reply/output_writer.h"

/// Writes the replies of Anthropic's Messages API.
namespace sailfin::anthropic {

std::string error_body(const ApiError& error);

inline constexpr Protocol kProtocol = {.error_body = error_body,
                                       .names_events = true,
                                       .ping = "event: ping\ndata: {\"type\":\"ping\"}\n\n",
                                       .id_header = "request-id"};

/// What shapes the reply and the Engine never sees.
struct Reply {
  std::string model;
  /// The client's own, or empty.
  std::string request_id;
  ReplyFormat format;
  bool stream = false;
  /// The client wants no tokens, and the one that was generated is dropped.
  bool only_fills_cache = false;
  std::int64_t prompt_tokens = 0;
  /// How many of those the same request will find in the prefix cache after this one.
  std::int64_t reusable_tokens = 0;
};

std::unique_ptr<OutputWriter> make_writer(Reply reply);

}  // namespace sailfin::anthropic
