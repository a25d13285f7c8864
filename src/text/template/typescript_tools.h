#pragma once

#include "core/json.h"
#include "text/template/value.h"

namespace sailfin {

/// A template that reads it is Kimi K2.5's or a later one's.
inline constexpr std::string_view kTypeScriptVariable = "tools_ts_str";

/// Sets what Kimi's tokenizer class passes to the template: the tools with sorted keys, and their
/// declarations in TypeScript. Those are left out if a schema has none, and the template then
/// writes JSON.
void set_typescript_tools(const Json& tools, jinja::Dict& variables);

}  // namespace sailfin
