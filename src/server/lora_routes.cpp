#include "server/lora_routes.h"

#include <algorithm>

#include "core/error.h"

namespace sailfin {
namespace {

std::string required_text(const JsonField& fields, const char* name) {
  std::string text = fields.text(name).value_or("");
  if (text.empty()) reject(name, "{} is required", name);
  return text;
}

/// In vLLM's words, which scripts look for.
ResponsePart success(const std::string& name, const char* change) {
  return {.content_type = "text/plain; charset=utf-8",
          .body = fmt::format("Success: LoRA adapter '{}' {} successfully.", name, change)};
}

}  // namespace

ResponsePart lora_updates_are_off() {
  return error_response(
      HttpStatus::kNotFound,
      fmt::format("this route is off; start the server with {}=1", kLoraUpdatesVariable));
}

ResponsePart load_lora_adapter(Engine& engine, const ApiOptions& options, const JsonField& fields) {
  const std::string name = required_text(fields, "lora_name");
  check_lora_name(name, options.names);
  engine.load_lora(name, required_text(fields, "lora_path"),
                   fields.boolean("load_inplace").value_or(false));
  return success(name, "added");
}

ResponsePart unload_lora_adapter(Engine& engine, const ApiOptions& /*options*/,
                                 const JsonField& fields) {
  const std::string name = required_text(fields, "lora_name");
  if (engine.unload_lora(name)) return success(name, "removed");
  return error_response(HttpStatus::kNotFound,
                        fmt::format("the adapter '{:.200}' is not loaded", name), "lora_name");
}

void check_lora_name(const std::string& name, std::span<const std::string> model_names) {
  if (std::ranges::count(model_names, name) == 0) return;
  reject("lora_name", "'{}' is a name of the base model; give the adapter another", name);
}

}  // namespace sailfin
