#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/reply/call_splitter.h"
#include "text/reply/reasoning_splitter.h"

namespace sailfin {

struct ReasoningTags {
  std::string_view open;
  std::string_view close;
};

inline constexpr ReasoningTags kThinkTags = {"<think>", "</think>"};
inline constexpr ReasoningTags kMiniMaxThinkTags = {"<mm:think>", "</mm:think>"};

/// What to look for in the replies to one request.
struct ReplyFormat {
  std::optional<ReasoningTags> reasoning;
  bool is_reasoning_open = false;
  std::optional<CallSyntax> calls;
  /// As for CallSplitter.
  std::shared_ptr<const Json> schemas;
};

/// Sorts one chat reply into reasoning, content and tool calls, in the same way however it is cut.
/// If the pieces are whole characters, so are the deltas.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyFormat& format) {
    if (format.reasoning) {
      reasoning_.emplace(
          Reasoning{std::string(format.reasoning->open), std::string(format.reasoning->close)},
          format.is_reasoning_open);
    }
    if (format.calls) calls_.emplace(*format.calls, format.schemas);
  }

  ReplyDelta push(std::string text, bool is_last) {
    ReplyDelta delta;
    if (reasoning_) {
      ReasoningSplitter::Parts parts = reasoning_->push(text, is_last);
      delta.reasoning = std::move(parts.reasoning);
      text = std::move(parts.answer);
    }
    if (calls_) {
      calls_->push(text, is_last, delta);
    } else {
      delta.content = std::move(text);
    }
    return delta;
  }

 private:
  std::optional<ReasoningSplitter> reasoning_;
  std::optional<CallSplitter> calls_;
};

}  // namespace sailfin
