#pragma once

#include <cstdint>
#include <string_view>

#include "chat/chat_event.h"
#include "chat/syntax/format.h"
#include "text/reply/channel_splitter.h"

namespace sailfin {

/// Sorts the messages of a Harmony reply. One to a function is a call on whichever channel it is.
/// Of the rest, `analysis` is reasoning, and all else is content.
class ChannelReader {
 public:
  explicit ChannelReader(const ReplyFormat& format);

  ChatEvents push(std::string_view text, bool is_last);

 private:
  enum class Body : std::uint8_t { kReasoning, kContent, kArguments, kDropped };

  /// Empty unless the message is a call.
  std::string_view function_of(std::string_view recipient) const;
  void begin(const ChannelSplitter::Piece& header, ChatEvents& events);
  void write(std::string_view text, ChatEvents& events);
  void end(ChatEvents& events);

  ReplyFormat format_;
  ChannelSplitter splitter_;
  Body body_ = Body::kContent;
  bool is_body_empty_ = true;
  bool has_reasoning_ = false;
  bool has_content_ = false;
  bool has_call_ = false;
};

}  // namespace sailfin
