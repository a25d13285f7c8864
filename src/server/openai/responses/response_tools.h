#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "chat/chat_request.h"
#include "core/json_field.h"

/// A model knows only a flat list of functions, so every tool of the Responses API becomes one.
namespace sailfin {

/// What the client knows such a function as.
struct ToolOrigin {
  enum class Kind : std::uint8_t { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  /// Empty if it is in none.
  std::string name_space;
  std::string name;

  bool operator==(const ToolOrigin&) const = default;
};

/// By the name that the model sees.
using ToolOrigins = std::map<std::string, ToolOrigin>;

/// The one argument of a custom tool's function.
inline constexpr const char* kCustomToolInput = "input";
/// The type of the tool that finds other tools, and the name of its function.
inline constexpr const char* kToolSearch = "tool_search";

struct ResponseTools {
  Tools tools;
  ToolOrigins origins;
  ToolChoice choice;
  /// The types of the tools that the model does not see, such as `web_search`.
  std::set<std::string> skipped;
};

// These throw RequestError.
/// From `tools`, the items of `input` that add to them, and the fields that choose among them.
ResponseTools read_response_tools(const JsonField& fields);
/// The model's names for the tools in `list`.
std::vector<std::string> read_function_names(const JsonField& list);
/// The model's name for the tool whose `name` and `namespace` are in `holder`.
std::string read_function_name(const JsonField& holder);

/// Logs each type once, because an agent sends its tools with every turn.
void log_skipped_tools(const std::set<std::string>& types);

}  // namespace sailfin
