#include "server/reply/output_writer.h"

#include <fmt/core.h>
#include <malloc.h>

#include <utility>

#include "server/api_error.h"
#include "server/reply/reply_size.h"

namespace sailfin {
namespace {

/// A run ends once it has read or written this much.
constexpr std::size_t kRunBytes = 1 << 20;
/// While logprobs become text, their tree of JSON values is so many times their size.
constexpr std::size_t kTreeGrowth = 10;

ResponsePart too_large() {
  return error_response(HttpStatus::kBadRequest,
                        fmt::format("the reply would take more than {} MiB of memory; ask for "
                                    "fewer choices, tokens or logprobs at a time",
                                    kMaxReplyMemory >> 20));
}

}  // namespace

std::optional<ResponsePart> OutputWriter::write(std::deque<Output>& outputs) {
  std::string events;
  const std::size_t earlier_text = text_bytes_;
  std::size_t read = 0;
  while (!outputs.empty() && read + events.size() + text_bytes_ - earlier_text < kRunBytes) {
    Output output = std::move(outputs.front());
    outputs.pop_front();
    if (output.finish_reason == FinishReason::kError) {
      return end_with(error_of(output), std::move(events));
    }
    read += content_bytes(output);
    if (!take_in(std::move(output), events)) return end_with(too_large(), std::move(events));
  }
  if (!is_stream_) {
    return is_complete() ? std::optional(ResponsePart{.body = whole_body()}) : std::nullopt;
  }
  append_after_run(events);
  // The head leaves at once, so that a client knows that its request was accepted.
  if (events.empty() && has_sent_head_) return std::nullopt;
  if (is_complete() && !protocol_.names_events) events += kLastEvent;
  return stream_part(std::move(events), is_complete());
}

ResponsePart OutputWriter::end_with(ResponsePart error, std::string events) {
  if (!is_stream_) return error;
  events += failure_events(error.error.value());
  return stream_part(std::move(events), /*is_last=*/true);
}

std::size_t OutputWriter::memory() const { return kReplyCopies * (held_bytes_ + text_bytes_); }

bool OutputWriter::take_in(Output output, std::string& events) {
  const std::size_t index = output.request * choices_per_prompt_ + output.choice;
  if (index >= choices_.size()) choices_.resize(index + 1);
  Choice& choice = choices_[index];
  const std::size_t bytes = content_bytes(output);
  choice.held_bytes += bytes;
  held_bytes_ += bytes;
  if (memory() + kTreeGrowth * choice.held_bytes > kMaxReplyMemory) return false;

  const bool is_last = output.finish_reason != FinishReason::kNone;
  add(std::move(output), events);
  if (is_last || !keeps_all()) held_bytes_ -= std::exchange(choice.held_bytes, 0);
  if (is_last && !is_stream_) {
    choice.text = whole_choice(index);
    choice.text.shrink_to_fit();
    text_bytes_ += choice.text.size();
  }
  return memory() <= kMaxReplyMemory;
}

std::string OutputWriter::whole_body() {
  // A GPU outruns the writer, and the Outputs that waited must not count beside the second copy.
  if (text_bytes_ > kTrimBytes) malloc_trim(0);
  auto [body, closing] = envelope();
  body.reserve(body.size() + text_bytes_ + choices_.size() + closing.size());
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    if (index > 0) body += ',';
    body += choices_[index].text;
  }
  body += closing;
  choices_.clear();
  return std::move(body);
}

ResponsePart OutputWriter::error_of(const Output& output) const {
  if (!output.error_field) return error_response(HttpStatus::kInternalError, output.error);
  const std::string& field = *output.error_field;
  return error_response(HttpStatus::kBadRequest, output.error,
                        field == "constraint" ? constraint_field_ : field);
}

ResponsePart OutputWriter::stream_part(std::string events, bool is_last) {
  ResponsePart part{.content_type = {}, .body = std::move(events), .is_last = is_last};
  if (!std::exchange(has_sent_head_, true)) {
    part.content_type = "text/event-stream; charset=utf-8";
    part.headers = {{"Cache-Control", "no-cache"}};
  }
  return part;
}

}  // namespace sailfin
