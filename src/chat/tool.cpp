#include "chat/tool.h"

#include <nlohmann/json.hpp>

#include <utility>

namespace sailfin {

Tool make_tool(const std::string& name, const std::optional<std::string>& description,
               const Json* parameters, bool is_strict) {
  Json function = {{"name", name}};
  if (description) function["description"] = *description;
  if (parameters != nullptr) function["parameters"] = *parameters;
  const auto definition =
      std::make_shared<const Json>(Json{{"type", "function"}, {"function", std::move(function)}});
  return {
      .name = name,
      .definition = definition,
      .parameters = parameters != nullptr ? &definition->at("function").at("parameters") : nullptr,
      .is_strict = is_strict};
}

}  // namespace sailfin
