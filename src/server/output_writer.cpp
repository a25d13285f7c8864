#include "server/output_writer.h"

#include <fmt/core.h>

#include <utility>

#include "server/api_error.h"
#include "server/reply_size.h"

namespace sailfin {
namespace {

constexpr std::size_t kMaxKeptMiB = 2048;

ResponsePart too_large() {
  return error_response(HttpStatus::kBadRequest,
                        fmt::format("the reply has grown past {} MiB; ask for fewer choices, "
                                    "tokens or logprobs at a time",
                                    kMaxKeptMiB));
}

}  // namespace

std::optional<ResponsePart> OutputWriter::write(std::vector<Output> outputs) {
  std::string events;
  for (Output& output : outputs) {
    if (output.finish_reason == FinishReason::kError) {
      return fault_part(std::move(events),
                        error_response(HttpStatus::kInternalError, output.error));
    }
    if (keeps_all()) kept_bytes_ += content_bytes(output);
    if (kept_bytes_ > kMaxKeptMiB << 20) return fault_part(std::move(events), too_large());
    add(std::move(output), events);
  }
  if (!is_stream_) {
    return is_complete() ? std::optional(ResponsePart{.body = whole_body()}) : std::nullopt;
  }
  append_after_run(events);
  // The head leaves at once, so that a client knows that its request was accepted.
  if (events.empty() && has_sent_head_) return std::nullopt;
  if (is_complete()) events += kLastEvent;
  return stream_part(std::move(events), is_complete());
}

ResponsePart OutputWriter::stream_part(std::string events, bool is_last) {
  ResponsePart part{.content_type = {}, .body = std::move(events), .is_last = is_last};
  if (!std::exchange(has_sent_head_, true)) {
    part.content_type = "text/event-stream; charset=utf-8";
    part.headers = {{"Cache-Control", "no-cache"}};
  }
  return part;
}

ResponsePart OutputWriter::fault_part(std::string events, ResponsePart error) {
  if (!is_stream_) return error;
  events += last_events(error);
  return stream_part(std::move(events), /*is_last=*/true);
}

}  // namespace sailfin
