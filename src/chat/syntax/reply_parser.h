#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "chat/chat_event.h"
#include "chat/syntax/call_splitter.h"
#include "chat/syntax/channel_reader.h"
#include "chat/syntax/format.h"
#include "text/reply/reasoning_splitter.h"

namespace sailfin {

/// Sorts one chat reply into reasoning, content and tool calls, in the same way however it is cut.
/// If the pieces are whole characters, so are the events.
///
/// A call within the reasoning is a draft if an answer follows, and else the model has only
/// forgotten to end its reasoning. So the text from that call on is held back until that is known.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyFormat& format);

  ChatEvents push(std::string_view text, bool is_last);

 private:
  void write_reasoning(std::string_view text, ChatEvents& events);
  void release_reasoning(ChatEvents& events);
  void end_within_reasoning(ChatEvents& events);

  /// It takes the place of all below.
  std::optional<ChannelReader> channels_;
  std::optional<ReasoningSplitter> reasoning_;
  ChatEvent::Kind reasoning_kind_;
  std::optional<CallSplitter> calls_;
  std::string_view call_marker_;
  /// Reasoning that begins with that marker, or may come to.
  std::string held_;
  SpaceTrimmer trimmer_;
};

}  // namespace sailfin
