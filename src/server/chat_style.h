#pragma once

#include <optional>
#include <string_view>

#include "sailfin/engine.h"
#include "server/fields.h"
#include "server/prompts.h"
#include "text/reply/reply_parser.h"

namespace sailfin {

/// How a model marks its reasoning and its tool calls.
struct ChatStyle {
  std::optional<ReasoningTags> reasoning;
  std::optional<CallSyntax> calls;
};

// For the values of --reasoning-parser and --tool-call-parser. Without an engine, "auto" gives
// nothing, which still checks the name. Both throw Error for an unknown one.
std::optional<ReasoningTags> choose_reasoning_tags(std::string_view name, const Engine* engine);
std::optional<CallSyntax> choose_call_syntax(std::string_view name, const Engine* engine);

/// What to look for in the replies to a chat request. Throws RequestError.
ReplyFormat read_reply_format(const Fields& fields, const ChatStyle& style,
                              const ChatPrompt& prompt);

/// Has the constraint begin after whatever reasoning the prompt leaves room for.
void allow_reasoning(const ReplyFormat& format, const ChatPrompt& prompt, SamplingParams& params);

/// Whether skipping special tokens would drop one of the format's markers.
bool has_special_markers(const ReplyFormat& format, const Engine& engine);

}  // namespace sailfin
