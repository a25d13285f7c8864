#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace sailfin {

/// A function that the model may call.
struct Tool {
  std::string name;
  /// What the chat template sees: the tool in OpenAI's shape, in the client's order of keys.
  std::shared_ptr<const Json> definition;
  /// A JSON Schema within `definition`, or null for a tool without arguments.
  const Json* parameters = nullptr;
  /// Its arguments fit that schema even where the model is free not to call it.
  bool is_strict = false;
};

using Tools = std::vector<Tool>;

inline constexpr std::size_t kMostTools = 1024;

/// For a protocol whose tools have another shape than the templates know. `parameters` may be null.
Tool make_tool(const std::string& name, const std::optional<std::string>& description,
               const Json* parameters, bool is_strict);

/// The last with that name, or null.
inline const Tool* find_tool(const Tools& tools, std::string_view name) {
  const auto found = std::ranges::find(tools.rbegin(), tools.rend(), name, &Tool::name);
  return found == tools.rend() ? nullptr : &*found;
}

}  // namespace sailfin
