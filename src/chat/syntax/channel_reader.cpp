#include "chat/syntax/channel_reader.h"

#include <utility>

#include "text/reply/scanning.h"

namespace sailfin {

using Kind = ChatEvent::Kind;
using Piece = ChannelSplitter::Piece;

ChannelReader::ChannelReader(const ReplyFormat& format)
    : format_(format),
      splitter_({.is_in_answer = format.is_reasoning_over,
                 .answer_is_last = format.has_calls_or_content}) {}

ChatEvents ChannelReader::push(std::string_view text, bool is_last) {
  ChatEvents events;
  for (const Piece& piece : splitter_.push(text, is_last)) {
    if (piece.kind == Piece::Kind::kHeader) begin(piece, events);
    const bool is_in_call = body_ == Body::kArguments || body_ == Body::kDropped;
    if (!format_.separates_reasoning && !is_in_call) {
      add_event(events, Kind::kContent, piece.text);
    } else if (piece.kind == Piece::Kind::kBody) {
      write(piece.text, events);
    }
    if (piece.kind == Piece::Kind::kEnd) end(events);
  }
  if (is_last) end(events);
  return events;
}

std::string_view ChannelReader::function_of(std::string_view recipient) const {
  if (format_.calls == nullptr) return {};
  const bool is_function = consume(recipient, harmony::kFunctions);
  if (find_tool(*format_.tools, recipient) != nullptr) return recipient;
  // The type of the body, or the channel, may have stuck to the name.
  for (const std::string_view stuck : {"json", "commentary"}) {
    if (!recipient.ends_with(stuck)) continue;
    const std::string_view name = recipient.substr(0, recipient.size() - stuck.size());
    if (find_tool(*format_.tools, name) != nullptr) return name;
  }
  return is_function ? recipient : std::string_view();
}

void ChannelReader::begin(const Piece& header, ChatEvents& events) {
  is_body_empty_ = true;
  const std::string_view function = function_of(header.header.recipient);
  if (function.empty()) {
    body_ = header.header.is_analysis ? Body::kReasoning : Body::kContent;
  } else if (std::exchange(has_call_, true) && !format_.allows_parallel_calls) {
    body_ = Body::kDropped;
  } else {
    body_ = Body::kArguments;
    add_event(events, Kind::kCall, function);
  }
}

void ChannelReader::write(std::string_view text, ChatEvents& events) {
  if (body_ == Body::kArguments && is_body_empty_) text = without_leading_spaces(text);
  if (body_ == Body::kDropped || text.empty()) return;
  const bool is_first = std::exchange(is_body_empty_, false);
  if (body_ == Body::kArguments) return add_event(events, Kind::kArguments, text);
  const bool is_reasoning = body_ == Body::kReasoning;
  const Kind kind = is_reasoning ? Kind::kReasoning : Kind::kContent;
  const bool follows_its_kind = std::exchange(is_reasoning ? has_reasoning_ : has_content_, true);
  if (is_first && follows_its_kind) add_event(events, kind, "\n");
  add_event(events, kind, text);
}

void ChannelReader::end(ChatEvents& events) {
  if (body_ == Body::kArguments && is_body_empty_) write("{}", events);
}

}  // namespace sailfin
