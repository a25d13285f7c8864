#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/syntax/format.h"
#include "core/json.h"
#include "sailfin/request.h"

namespace sailfin {

/// The constraint for one of the formats below.
Constraint structural_tag_of(const Json& format);

/// The formats of structural tags, in XGrammar's JSON.
namespace tags {

Json text(std::string_view value);
Json regex(std::string_view pattern);
Json optional(const Json& content);
Json sequence(const std::vector<Json>& elements);
Json one_of(const std::vector<Json>& elements);
Json tag(std::string_view begin, const Json& content, std::string_view end);

/// A tag for each tool.
std::vector<Json> each(const CallRules& rules, Json (*tag_of)(const ToolRule&));
/// One or more of `tags`, as many as `rules` allow.
Json run(const std::vector<Json>& tags, std::string_view separator, const CallRules& rules);
/// Any text, in which each of `triggers` must go on as one of `tags`.
Json triggered(const std::vector<std::string>& triggers, const std::vector<Json>& tags);

/// A tool's arguments, in the given style of spelling them.
Json arguments(const ToolRule& rule, std::string_view style = "json");

}  // namespace tags
}  // namespace sailfin
