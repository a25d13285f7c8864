#include "chat/syntax/reply_parser.h"

#include <algorithm>
#include <span>
#include <utility>

namespace sailfin {

using Kind = ChatEvent::Kind;

ReplyParser::ReplyParser(const ReplyFormat& format)
    : reasoning_kind_(format.separates_reasoning ? Kind::kReasoning : Kind::kContent) {
  if (format.reasoning != nullptr && format.reasoning->has_channels) {
    channels_.emplace(format);
    return;
  }
  if (format.reasoning != nullptr) {
    if (format.reasoning->stays_in_content && format.is_reasoning_open) {
      held_ = format.reasoning->open;
    }
    reasoning_.emplace(Reasoning{.start = std::string(format.reasoning->open),
                                 .end = std::string(format.reasoning->close)},
                       format.is_reasoning_open);
  }
  if (format.calls != nullptr) {
    calls_.emplace(format);
    call_marker_ = format.calls->open;
  }
}

ChatEvents ReplyParser::push(std::string_view text, bool is_last) {
  if (channels_) return channels_->push(text, is_last);
  ChatEvents events;
  ReasoningSplitter::Parts parts;
  if (reasoning_) {
    parts = reasoning_->push(text, is_last);
    text = parts.answer;
    held_ += reasoning_kind_ == Kind::kReasoning ? parts.reasoning : parts.before_answer;
    const std::size_t size = size_before(held_, call_marker_, is_last);
    write_reasoning(std::string_view(held_).substr(0, size), events);
    held_.erase(0, size);
    if (text.empty() && is_last && !held_.empty()) {
      end_within_reasoning(events);
      return events;
    }
    if (!text.empty() || is_last) release_reasoning(events);
  }
  if (calls_) {
    calls_->push(text, is_last, events);
  } else {
    add_event(events, Kind::kContent, text);
  }
  return events;
}

void ReplyParser::write_reasoning(std::string_view text, ChatEvents& events) {
  std::string solid;
  trimmer_.write(text, solid);
  add_event(events, reasoning_kind_, solid);
}

void ReplyParser::release_reasoning(ChatEvents& events) {
  std::string rest;
  trimmer_.flush(rest);
  add_event(events, reasoning_kind_, rest + std::exchange(held_, {}));
}

void ReplyParser::end_within_reasoning(ChatEvents& events) {
  ChatEvents found;
  if (calls_) calls_->push(held_, /*is_last=*/true, found);
  const auto call = std::ranges::find(found, Kind::kCall, &ChatEvent::kind);
  if (call == found.end()) return release_reasoning(events);
  for (const ChatEvent& before : std::span(found.begin(), call)) {
    write_reasoning(before.text, events);
  }
  events.insert(events.end(), call, found.end());
}

}  // namespace sailfin
