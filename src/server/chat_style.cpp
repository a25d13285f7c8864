#include "server/chat_style.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/error.h"
#include "server/forced_calls.h"

namespace sailfin {
namespace {

template <typename T>
using Named = std::pair<std::string_view, T>;

// The names are those of vLLM and SGLang.
constexpr auto kReasoningNames = std::to_array<Named<ReasoningTags>>({
    {"qwen3", kThinkTags},
    {"deepseek_r1", kThinkTags},
    {"minimax_m3", kMiniMaxThinkTags},
});
constexpr auto kCallNames = std::to_array<Named<CallSyntax>>({
    {"hermes", CallSyntax::kHermes},
    {"qwen", CallSyntax::kHermes},
    {"qwen25", CallSyntax::kHermes},
    {"llama3", CallSyntax::kLlama3},
    {"llama3_json", CallSyntax::kLlama3},
    {"mistral", CallSyntax::kMistral},
    {"minimax_m3", CallSyntax::kMiniMaxM3},
});

template <typename T, std::size_t kCount>
std::optional<T> look_up(const std::array<Named<T>, kCount>& table, std::string_view flag,
                         std::string_view given) {
  if (given == "auto" || given == "none") return std::nullopt;
  std::string name(given);
  std::ranges::replace(name, '-', '_');
  std::vector<std::string_view> names;
  for (const auto& [known, value] : table) {
    if (known == name) return value;
    names.push_back(known);
  }
  fail("--{} must be auto, none or one of {}, not '{}'", flag, fmt::join(names, ", "), given);
}

/// How the template writes an earlier call, which is how the model has learned to write one.
/// Nothing if it knows no tools.
std::string render_a_call(const Engine& engine) try {
  return engine.apply_chat_template(
      {.messages = R"([{"role": "user", "content": "Hi"},
          {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "type": "function",
            "function": {"name": "probe", "arguments": {"key": "value"}}}]},
          {"role": "tool", "tool_call_id": "abcdefghi", "content": "Done"}])",
       .variables = R"({"tools": [{"type": "function", "function": {"name": "probe",
          "description": "Probes", "parameters": {"type": "object", "required": ["key"],
          "properties": {"key": {"type": "string", "description": "A key"}}}}}]})"});
} catch (const RequestError&) {
  return {};
}

std::optional<CallSyntax> detect_call_syntax(const Engine& engine) {
  std::string text = render_a_call(engine);
  std::erase_if(text, is_space);
  constexpr auto kSigns = std::to_array<Named<CallSyntax>>({
      {R"(]<]minimax[>[<invokename="probe">)", CallSyntax::kMiniMaxM3},
      {"[TOOL_CALLS]", CallSyntax::kMistral},
      {R"(<tool_call>{"name":"probe")", CallSyntax::kHermes},
      {R"({"name":"probe","parameters":{"key":"value"}})", CallSyntax::kLlama3},
  });
  for (const auto& [sign, syntax] : kSigns) {
    if (text.find(sign) != std::string::npos) return syntax;
  }
  return std::nullopt;
}

std::optional<ReasoningTags> detect_reasoning_tags(const Engine& engine) {
  if (!engine.info().has_tokenizer) return std::nullopt;
  for (const ReasoningTags& tags : {kMiniMaxThinkTags, kThinkTags}) {
    if (engine.tokenize(tags.close, /*add_special_tokens=*/false).size() == 1) return tags;
  }
  // MiniMax-M3's template closes the reasoning of every earlier turn.
  const bool is_minimax = render_a_call(engine).find(kMiniMaxThinkTags.close) != std::string::npos;
  return is_minimax ? std::optional(kMiniMaxThinkTags) : std::nullopt;
}

bool ends_with_tag(std::string_view text, std::string_view tag) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1).ends_with(tag);
}

std::shared_ptr<const Json> read_schemas(const Json& tools) {
  constexpr std::size_t kMostTools = 1024;
  if (!tools.is_array()) reject_type("tools", "an array", tools);
  if (tools.size() > kMostTools) reject("tools", "tools may have at most {} entries", kMostTools);
  Json schemas = Json::object();
  for (std::size_t i = 0; i < tools.size(); ++i) {
    const std::string path = fmt::format("tools[{}]", i);
    if (!tools[i].is_object()) reject_type(path, "an object", tools[i]);
    const Fields tool(tools[i], path + ".");
    if (tool.text("type").value_or("function") != "function") {
      reject(path + ".type", "{}.type must be 'function'", path);
    }
    if (tool.object("function") == nullptr)
      reject(path + ".function", "{}.function is required", path);
    const Fields function(*tool.object("function"), path + ".function.");
    const std::string name = function.text("name").value_or("");
    if (name.empty()) reject(path + ".function.name", "{}.function.name is required", path);
    const Json* parameters = function.object("parameters");
    schemas[name] = parameters != nullptr ? *parameters : Json();
  }
  return std::make_shared<const Json>(std::move(schemas));
}

}  // namespace

std::optional<ReasoningTags> choose_reasoning_tags(std::string_view name, const Engine* engine) {
  if (name == "auto" && engine != nullptr) return detect_reasoning_tags(*engine);
  return look_up(kReasoningNames, "reasoning-parser", name);
}

std::optional<CallSyntax> choose_call_syntax(std::string_view name, const Engine* engine) {
  if (name == "auto" && engine != nullptr) return detect_call_syntax(*engine);
  return look_up(kCallNames, "tool-call-parser", name);
}

ReplyFormat read_reply_format(const Fields& fields, const ChatStyle& style,
                              const ChatPrompt& prompt) {
  ReplyFormat format = {.reasoning = style.reasoning};
  format.is_reasoning_open = style.reasoning && ends_with_tag(prompt.text, style.reasoning->open);
  const Json* tools = fields.find("tools");
  if (tools == nullptr) return format;
  const Json* choice = fields.find("tool_choice");
  format.schemas = read_schemas(*tools);
  if (format.schemas->empty() || (choice != nullptr && *choice == "none")) return format;
  if (!style.calls && !forces_call(fields)) {
    reject(
        "tools",
        "this model's tool calls cannot be read: its chat template has none, or has them in an "
        "unknown syntax; see --tool-call-parser, set tool_choice to required, or leave tools out");
  }
  // Llama 3's calls are plain JSON, which any model can be made to write.
  format.calls = style.calls.value_or(CallSyntax::kLlama3);
  return format;
}

void allow_reasoning(const ReplyFormat& format, const ChatPrompt& prompt, SamplingParams& params) {
  if (!format.reasoning || ends_with_tag(prompt.text, format.reasoning->close)) return;
  Reasoning& reasoning = params.reasoning.emplace();
  if (!format.is_reasoning_open) reasoning.start = format.reasoning->open;
  reasoning.end = format.reasoning->close;
  if (!params.constraint) return;
  params.constraint->reasoning_start = reasoning.start;
  params.constraint->reasoning_end = reasoning.end;
}

bool has_special_markers(const ReplyFormat& format, const Engine& engine) {
  std::vector<std::string_view> markers;
  if (format.reasoning) markers = {format.reasoning->open, format.reasoning->close};
  if (format.calls) markers.push_back(markers_of(*format.calls).open);
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    const std::vector<TokenId> tokens = engine.tokenize(marker, /*add_special_tokens=*/false);
    return engine.detokenize(tokens, /*skip_special_tokens=*/true).find(marker) ==
           std::string::npos;
  });
}

}  // namespace sailfin
