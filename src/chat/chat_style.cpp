#include "chat/chat_style.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <vector>

#include "chat/chat_request.h"
#include "chat/formats/formats.h"
#include "core/error.h"
#include "core/json_field.h"
#include "text/reply/scanning.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {
namespace {

template <typename Format>
std::vector<std::string_view> names_of(const std::vector<const Format*>& formats) {
  std::vector<std::string_view> names;
  for (const Format* format : formats) {
    names.insert(names.end(), format->names.begin(), format->names.end());
  }
  std::ranges::sort(names);
  return names;
}

std::string as_choices(const std::vector<std::string_view>& names) {
  return fmt::format("`auto`, `none`, `{}` or `{}`.",
                     fmt::join(names.begin(), names.end() - 1, "`, `"), names.back());
}

template <typename Format>
const Format* look_up(const std::vector<const Format*>& formats, std::string_view flag,
                      std::string_view given) {
  if (given == "auto" || given == "none") return nullptr;
  std::string name(given);
  std::ranges::replace(name, '-', '_');
  for (const Format* format : formats) {
    if (std::ranges::count(format->names, name) > 0) return format;
  }
  fail("--{} must be auto, none or one of {}, not '{}'", flag, fmt::join(names_of(formats), ", "),
       given);
}

/// How the template writes an earlier call, which is how the model has learned to write one.
std::string render_a_call(const Engine& engine) try {
  return engine.apply_chat_template(conversation_with_a_call());
} catch (const RequestError&) {
  return {};
}

const CallFormat* detect_calls(const Engine& engine) {
  std::string text = render_a_call(engine);
  std::erase_if(text, is_space);
  for (const CallFormat* format : call_formats()) {
    if (text.find(format->sign) != std::string::npos) return format;
  }
  return nullptr;
}

const ReasoningFormat* detect_reasoning(const Engine& engine) {
  if (!engine.info().has_tokenizer) return nullptr;
  const std::vector<const ReasoningFormat*> formats = reasoning_formats();
  const std::string text = render_a_call(engine);
  for (const ReasoningFormat* format : formats) {
    if (!format->sign.empty() && text.find(format->sign) != std::string::npos) return format;
  }
  for (const ReasoningFormat* format : formats) {
    if (format->has_channels) continue;
    if (engine.tokenize(format->close, /*add_special_tokens=*/false).size() == 1) return format;
  }
  return nullptr;
}

}  // namespace

std::map<std::string, std::string> read_effort_map(const std::string& text) {
  constexpr const char* kFlag = "--reasoning-effort-map";
  std::map<std::string, std::string> efforts;
  if (text.empty()) return efforts;
  const JsonField given = JsonField::of_file(parse_json(text, kFlag), kFlag);
  for (const auto& [effort, replacement] : given.members()) {
    if (std::ranges::count(kReasoningEfforts, effort) == 0) {
      fail("{} has the key '{}'; use {}", kFlag, effort, fmt::join(kReasoningEfforts, ", "));
    }
    efforts.emplace(effort, replacement.text());
  }
  return efforts;
}

bool template_hoists_system(const Engine& engine) try {
  const std::string prompt = engine.apply_chat_template(
      {.messages = R"([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"},
          {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "EARLIER"},
          {"role": "system", "content": "LATER"}])"});
  return prompt.find("LATER") < prompt.find("EARLIER");
} catch (const RequestError&) {
  return false;
}

void check_formats(const ReasoningFormat* reasoning, const CallFormat* calls) {
  if (reasoning == nullptr || calls == nullptr || reasoning->has_channels == calls->has_channels) {
    return;
  }
  fail(
      "--reasoning-parser {} cannot be used with --tool-call-parser {}: Harmony is the format of "
      "both or of neither",
      reasoning->names.front(), calls->names.front());
}

const ReasoningFormat* choose_reasoning_format(std::string_view name, const Engine* engine) {
  if (name == "auto" && engine != nullptr) return detect_reasoning(*engine);
  return look_up(reasoning_formats(), "reasoning-parser", name);
}

const CallFormat* choose_call_format(std::string_view name, const Engine* engine) {
  if (name == "auto" && engine != nullptr) return detect_calls(*engine);
  return look_up(call_formats(), "tool-call-parser", name);
}

std::string reasoning_format_choices() { return as_choices(names_of(reasoning_formats())); }

std::string call_format_choices() { return as_choices(names_of(call_formats())); }

}  // namespace sailfin
