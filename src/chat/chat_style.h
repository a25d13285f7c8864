#pragma once

#include <string>
#include <string_view>

#include "chat/syntax/format.h"
#include "sailfin/engine.h"

namespace sailfin {

/// How a model marks its reasoning and its tool calls. Either may be null.
struct ChatStyle {
  const ReasoningFormat* reasoning = nullptr;
  const CallFormat* calls = nullptr;
};

// For the values of --reasoning-parser and --tool-call-parser. Without an engine, "auto" gives
// null, which still checks the name. Both throw Error for an unknown one.
const ReasoningFormat* choose_reasoning_format(std::string_view name, const Engine* engine);
const CallFormat* choose_call_format(std::string_view name, const Engine* engine);

// Those values, for the flags' help.
std::string reasoning_format_choices();
std::string call_format_choices();

}  // namespace sailfin
