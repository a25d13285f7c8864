#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/chat_event.h"
#include "chat/syntax/format.h"
#include "text/reply/scanning.h"

namespace sailfin {

/// Takes tool calls out of an answer. What turns out to be no call is content, byte for byte.
class CallSplitter {
 public:
  /// `format` must have calls and tools.
  explicit CallSplitter(ReplyFormat format);

  void push(std::string_view text, bool is_last, ChatEvents& events);

 private:
  // These return false if they need more text.
  bool read_content(std::string_view& text, bool is_last, ChatEvents& events);
  bool read_between_calls(std::string_view& text, bool is_last, ChatEvents& events);
  void read_call(std::string_view& text, ChatEvents& events);

  void write_content(std::string_view text, ChatEvents& events);
  void write_call(ChatEvent::Kind kind, std::string_view text, ChatEvents& events) const;
  void leave_block(ChatEvents& events);

  ReplyFormat format_;
  std::string pending_;
  SpaceTrimmer trimmer_;
  bool has_content_ = false;

  bool is_in_block_;
  bool is_block_bare_ = false;
  bool block_has_call_ = false;
  /// What has been read of the block and is not yet known to belong to a call.
  std::string doubtful_;
  std::unique_ptr<CallReader> call_;
  bool is_announced_ = false;
  int call_count_ = 0;
};

}  // namespace sailfin
