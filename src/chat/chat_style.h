#pragma once

#include <map>
#include <string>
#include <string_view>

#include "chat/syntax/format.h"
#include "sailfin/engine.h"

namespace sailfin {

/// How a model marks its reasoning and its tool calls. Either may be null.
struct ChatStyle {
  const ReasoningFormat* reasoning = nullptr;
  const CallFormat* calls = nullptr;
  /// Its template has no place for a system message in mid-conversation, which so goes to the
  /// front.
  bool hoists_system = false;
  /// Whether a request may bring a template of its own.
  bool trusts_templates = false;
  /// What the template is to be told in place of some reasoning efforts.
  std::map<std::string, std::string> efforts;
};

/// From the value of --reasoning-effort-map, which may be empty. Throws Error.
std::map<std::string, std::string> read_effort_map(const std::string& text);

bool template_hoists_system(const Engine& engine);
/// Throws Error unless the two formats can be read from one reply. Either may be null.
void check_formats(const ReasoningFormat* reasoning, const CallFormat* calls);

// For the values of --reasoning-parser and --tool-call-parser. Without an engine, "auto" gives
// null, which still checks the name. Both throw Error for an unknown one.
const ReasoningFormat* choose_reasoning_format(std::string_view name, const Engine* engine);
const CallFormat* choose_call_format(std::string_view name, const Engine* engine);

// Those values, for the flags' help.
std::string reasoning_format_choices();
std::string call_format_choices();

}  // namespace sailfin
