#include "server/anthropic/messages_request.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "server/anthropic/tool_reader.h"
#include "server/anthropic/turn_reader.h"
#include "server/openai/generation_request.h"
#include "server/request/fields.h"
#include "server/request/scheduling_params.h"
#include "server/request/unsupported_fields.h"

namespace sailfin::anthropic {
namespace {

std::int64_t read_count(const JsonField& holder, const char* name) {
  const std::optional<std::int64_t> count = holder.integer(name);
  if (!count) holder[name].refuse("is required");
  if (*count < 0) holder[name].refuse_as_not("at least 0");
  return *count;
}

/// Each would have the server keep state, or do more than continue the chat.
void refuse_hosted_features(const JsonField& fields) {
  refuse_unsupported_fields(fields, BodyKind::kNested);
  for (const char* name : {"compaction", "container", "mcp_servers", "thread"}) {
    const Json* value = fields.find(name);
    if (value != nullptr && *value != Json::array()) {
      fields[name].refuse("is not supported: leave it out");
    }
  }
}

/// Of the request, or of a system message.
JsonField output_config_of(const JsonField& holder) {
  static const Json kNone = Json::object();
  return holder.object("output_config") != nullptr ? holder["output_config"] : JsonField(kNone);
}

std::optional<std::string> read_effort(const JsonField& holder) {
  constexpr auto kEfforts =
      std::to_array<std::string_view>({"low", "medium", "high", "xhigh", "max"});
  const JsonField config = output_config_of(holder);
  std::optional<std::string> effort = config.text("effort");
  if (effort && std::ranges::count(kEfforts, *effort) == 0) {
    config["effort"].refuse_text(fmt::to_string(fmt::join(kEfforts, ", ")));
  }
  return effort;
}

/// A system message may change it from there on.
std::optional<std::string> read_latest_effort(const JsonField& fields) {
  std::optional<std::string> effort = read_effort(fields);
  for (const JsonField& turn : fields["messages"].items()) {
    if (auto later = read_effort(turn)) effort = std::move(later);
  }
  return effort;
}

std::optional<ReasoningMode> read_thinking(const JsonField& fields) {
  if (fields.object("thinking") == nullptr) return std::nullopt;
  return fields["thinking"]["type"].choose<ReasoningMode>(
      {{"enabled", ReasoningMode::kEnabled},
       {"adaptive", ReasoningMode::kAdaptive},
       {"disabled", ReasoningMode::kDisabled},
       {"between_tools", ReasoningMode::kDisabled}});
}

/// What the text of the prompt depends on.
ChatRequest read_prompt(const JsonField& fields, const Engine& engine, const ChatStyle& style) {
  refuse_hosted_features(fields);
  ImageSources images;
  ChatRequest chat = {
      .messages = read_turns(fields, style, engine.info().takes_images ? &images : nullptr),
      .images = std::move(images),
      .tools = read_tools(fields),
      .tool_choice = read_tool_choice(fields),
      .reasoning_mode = read_thinking(fields),
      .reasoning_effort = read_latest_effort(fields)};
  chat.tokenizing.cache_salt = read_cache_salt(fields);
  if (const Json* variables = fields.object("chat_template_kwargs")) {
    chat.template_variables = std::make_shared<const Json>(*variables);
  }
  // A last turn of the assistant's is a prefill: the beginning of the reply.
  if (const Message& last = chat.messages.back(); last.role == "assistant" && last.calls.empty()) {
    if (last.content.empty()) {
      chat.messages.pop_back();
    } else {
      chat.ending = ChatRequest::Ending::kInFinalMessage;
    }
  }
  return chat;
}

/// `output_format` is its name in the beta, which older SDKs send.
JsonField format_of(const JsonField& fields) {
  const JsonField format = output_config_of(fields)["format"];
  return format.is_present() ? format : fields["output_format"];
}

std::optional<Constraint> read_format(const JsonField& fields) {
  const JsonField format = format_of(fields);
  if (!format.is_present()) return std::nullopt;
  if (format.text("type").value_or("json_schema") != "json_schema") {
    format["type"].refuse_text("json_schema");
  }
  const Json* schema = format.object("schema");
  if (schema == nullptr) format["schema"].refuse("is required");
  return Constraint{.text = to_text(*schema)};
}

/// Empty if nothing constrains the reply.
std::string grammar_field(const JsonField& fields) {
  const ToolChoice::Mode mode = read_tool_choice(fields).mode;
  if (mode == ToolChoice::Mode::kRequired) return "tool_choice";
  if (const JsonField format = format_of(fields); format.is_present()) return format.name();
  const bool is_strict =
      mode == ToolChoice::Mode::kAuto && std::ranges::any_of(read_tools(fields), &Tool::is_strict);
  return is_strict ? "tools" : "";
}

}  // namespace

PreparedChat read_request(const JsonField& fields, const Engine& engine, const ChatStyle& style) {
  ChatRequest chat = read_prompt(fields, engine, style);
  SamplingParams& params = chat.sampling;
  // Zero is to fill the prefix cache, but the Engine computes nothing for a reply of no tokens.
  params.max_tokens = std::max<std::int64_t>(read_count(fields, "max_tokens"), 1);
  params.min_tokens = fields.integer("min_tokens").value_or(0);
  params.temperature = fields.number("temperature");
  params.top_p = fields.number("top_p");
  params.top_k = fields.integer("top_k");
  params.stop = read_stop_strings(fields, "stop_sequences");
  params.constraint = read_format(fields);
  if (const JsonField budget = output_config_of(fields)["task_budget"]; budget.is_present()) {
    budget.refuse("is not supported: leave it out");
  }
  if (chat.reasoning_mode == ReasoningMode::kEnabled) {
    const std::int64_t budget = read_count(fields["thinking"], "budget_tokens");
    // The API has no "enabled" without a budget, and a model that does not reason stays within it.
    if (style.reasoning != nullptr) chat.reasoning_budget = budget;
  }
  PreparedChat prepared = prepare_chat(chat, engine, style);
  read_scheduling_params(fields, Urgency::kLowerFirst, {&prepared.request, 1});
  return prepared;
}

std::int64_t count_tokens(const JsonField& fields, const Engine& engine, const ChatStyle& style) {
  return std::ssize(tokenize_whole_chat(read_prompt(fields, engine, style), engine, style));
}

bool asks_for_grammar(const JsonField& fields) try {
  return !grammar_field(fields).empty();
} catch (const RequestError&) {
  return false;
}

RequestError in_messages_terms(const RequestError& error, const JsonField& fields) {
  if (error.field() == "constraint") return renamed(error, grammar_field(fields));
  if (error.field() == "continue_final_message") return renamed(error, "messages");
  return error.field() == "stop" ? renamed(error, "stop_sequences") : error;
}

}  // namespace sailfin::anthropic
