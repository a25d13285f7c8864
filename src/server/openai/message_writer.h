#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/syntax/reply_parser.h"
#include "core/json.h"
#include "server/openai/reply_options.h"

namespace sailfin {

/// Turns one chat choice's text into the members of its message, or of its deltas.
class MessageWriter {
 public:
  explicit MessageWriter(const ReplyOptions& options) : parser_(options.format) {}

  /// `echo` is content that goes first and is not parsed.
  void write(const ReplyOptions& options, const std::string& echo, std::string_view text,
             bool is_last, Json& message);
  bool has_calls() const { return call_count_ > 0; }

 private:
  void write_call(const ReplyOptions& options, ChatEvent event, std::vector<Json>& calls);

  ReplyParser parser_;
  int call_count_ = 0;
};

}  // namespace sailfin
