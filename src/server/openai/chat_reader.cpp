#include "server/openai/chat_reader.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

using Mode = ToolChoice::Mode;

Tool read_tool(const JsonField& given) {
  if (given.text("type").value_or("function") != "function")
    given["type"].refuse("must be 'function'");
  const JsonField function = given["function"];
  const std::string name = function.text("name").value_or("");
  if (name.empty()) function["name"].refuse("is required");
  const bool has_parameters = function.object("parameters") != nullptr;
  const auto definition = std::make_shared<const Json>(given.json());
  return {
      .name = name,
      .definition = definition,
      .parameters = has_parameters ? &definition->at("function").at("parameters") : nullptr,
      .is_strict = function.boolean("strict").value_or(given.boolean("strict").value_or(false))};
}

Tools read_tools(const JsonField& fields) {
  const JsonField list = fields["tools"];
  if (!list.is_present()) return {};
  if (list.size() > kMostTools) reject("tools", "tools may have at most {} entries", kMostTools);
  Tools tools;
  for (const JsonField& tool : list.items()) tools.push_back(read_tool(tool));
  return tools;
}

Mode read_tool_mode(const JsonField& fields) {
  const Json* choice = fields.find("tool_choice");
  if (choice == nullptr || *choice == "auto") return Mode::kAuto;
  if (*choice == "none") return Mode::kNone;
  if (*choice == "required" || choice->is_object()) return Mode::kRequired;
  reject("tool_choice",
         "tool_choice must be auto, none, required or an object that names a function");
}

ToolChoice read_tool_choice(const JsonField& fields) {
  ToolChoice choice = {
      .mode = read_tool_mode(fields),
      .allows_parallel_calls = fields.boolean("parallel_tool_calls").value_or(true)};
  if (const JsonField named = fields["tool_choice"]; named.is_object()) {
    if (named.object("function") == nullptr)
      reject("tool_choice", "tool_choice.function is required");
    choice.name = named["function"].text("name").value_or("");
  }
  return choice;
}

ChatRequest::Ending read_ending(const JsonField& fields) {
  const bool continues = fields.boolean("continue_final_message").value_or(false);
  const bool opens_turn = fields.boolean("add_generation_prompt").value_or(!continues);
  if (continues && opens_turn) {
    reject("continue_final_message",
           "continue_final_message and add_generation_prompt cannot both be true");
  }
  if (opens_turn) return ChatRequest::Ending::kInNewTurn;
  return continues ? ChatRequest::Ending::kInFinalMessage : ChatRequest::Ending::kAfterFinalMessage;
}

/// SGLang takes `thinking` and `reasoning` in the shapes that Anthropic and OpenRouter gave them.
JsonField reasoning_settings(const JsonField& fields, const char* name) {
  static const Json kNone = Json::object();
  return fields[name].is_object() ? fields[name] : JsonField(kNone);
}

std::optional<ReasoningMode> read_reasoning_mode(const JsonField& fields) {
  const Json* thinking = fields.find("thinking");
  if (thinking == nullptr || thinking->is_boolean()) {
    const std::optional<bool> is_on =
        thinking != nullptr ? thinking->get<bool>()
                            : reasoning_settings(fields, "reasoning").boolean("enabled");
    if (!is_on) return std::nullopt;
    return *is_on ? ReasoningMode::kEnabled : ReasoningMode::kDisabled;
  }
  const auto type = fields["thinking"].text("type");
  if (!type) return std::nullopt;
  if (type == "enabled") return ReasoningMode::kEnabled;
  if (type == "adaptive") return ReasoningMode::kAdaptive;
  if (type == "disabled") return ReasoningMode::kDisabled;
  reject("thinking.type", "thinking.type must be enabled, adaptive or disabled");
}

std::shared_ptr<const Json> read_template_variables(const JsonField& fields) {
  const Json* given = fields.object("chat_template_kwargs");
  Json variables = given != nullptr ? *given : Json::object();
  // In transformers these would change the tokens, and not the template's text.
  for (const char* option : {"padding", "max_length", "tokenizer_kwargs"}) {
    if (!variables.contains(option)) continue;
    reject("chat_template_kwargs",
           "chat_template_kwargs cannot have {}, an option of the tokenizer; leave it out", option);
  }
  if (variables.contains("chat_template")) {
    reject("chat_template_kwargs",
           "chat_template_kwargs cannot have chat_template; make that a field of its own");
  }
  if (const Json* documents = fields.find("documents")) variables["documents"] = *documents;
  return std::make_shared<const Json>(std::move(variables));
}

std::optional<std::string> read_reasoning_effort(const JsonField& fields) {
  for (const auto& [holder, key] : {std::pair(reasoning_settings(fields, "thinking"), "effort"),
                                    std::pair(reasoning_settings(fields, "reasoning"), "effort"),
                                    std::pair(fields, "reasoning_effort")}) {
    std::optional<std::string> effort = holder.text(key);
    if (!effort) continue;
    if (std::ranges::count(kReasoningEfforts, *effort) > 0) return effort;
    holder[key].refuse(fmt::format("must be one of {}", fmt::join(kReasoningEfforts, ", ")));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> read_reasoning_budget(const JsonField& fields) {
  constexpr const char* kField = "thinking_token_budget";
  const std::int64_t budget = fields.integer(kField).value_or(
      reasoning_settings(fields, "thinking").integer("budget_tokens").value_or(-1));
  if (budget < -1) reject(kField, "{} must be at least 0, or -1 for none, not {}", kField, budget);
  return budget == -1 ? std::nullopt : std::optional(budget);
}

ChatRequest read_template_settings(const JsonField& fields) {
  return {.own_template = fields.text("chat_template").value_or(""),
          .template_variables = read_template_variables(fields),
          .reasoning_mode = read_reasoning_mode(fields),
          .reasoning_effort = read_reasoning_effort(fields)};
}

ChatRequest read_conversation(const JsonField& fields, bool takes_images) {
  const Json& messages = fields["messages"].json();
  if (!messages.is_array() || messages.empty()) {
    fields["messages"].refuse_as_not("an array of one or more messages");
  }
  ChatRequest chat = read_template_settings(fields);
  chat.messages = read_messages(messages, takes_images ? &chat.images : nullptr);
  refuse_image_settings(fields, chat);
  chat.ending = read_ending(fields);
  chat.tools = read_tools(fields);
  return chat;
}

ChatRequest read_chat(const JsonField& fields, bool takes_images) {
  ChatRequest chat = read_conversation(fields, takes_images);
  chat.tool_choice = read_tool_choice(fields);
  chat.reasoning_budget = read_reasoning_budget(fields);
  chat.separates_reasoning = fields.boolean("separate_reasoning").value_or(true);
  return chat;
}

void refuse_image_settings(const JsonField& fields, const ChatRequest& chat) {
  if (chat.images.empty()) return;
  for (const char* name :
       {"mm_processor_kwargs", "media_io_kwargs", "images_config", "mm_payload"}) {
    if (const Json* value = fields.find(name); value != nullptr && !value->empty()) {
      fields[name].refuse("is not supported: leave it out, or start with --mm-processor-kwargs");
    }
  }
}

bool forces_call(const JsonField& fields) { return read_tool_mode(fields) == Mode::kRequired; }

bool has_strict_tool(const JsonField& fields) {
  return read_tool_mode(fields) != Mode::kNone &&
         std::ranges::any_of(read_tools(fields), &Tool::is_strict);
}

}  // namespace sailfin
