#include "server/openai/responses/response_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "chat/chat.h"
#include "core/error.h"
#include "core/json_text.h"
#include "server/openai/chat_reader.h"
#include "server/openai/generation_request.h"
#include "server/openai/responses/response_input.h"
#include "server/request/constraints.h"
#include "server/request/prompts.h"
#include "server/request/scheduling_params.h"
#include "server/request/unsupported_fields.h"

namespace sailfin {
namespace {

using Mode = ToolChoice::Mode;

void refuse_stored_state(const JsonField& fields) {
  for (const char* name :
       {"previous_response_id", "conversation", "prompt", "previous_input_messages"}) {
    if (!fields[name].is_present()) continue;
    fields[name].refuse(
        "is not supported, because this server stores nothing: send the whole conversation in "
        "input");
  }
  if (fields.boolean("background").value_or(false)) {
    fields["background"].refuse(
        "is not supported, because this server stores nothing: leave it out, and wait for the "
        "reply or stream it");
  }
}

std::optional<Constraint> read_answer_format(const JsonField& fields) {
  if (fields.object("text") == nullptr || !fields["text"]["format"].is_present())
    return std::nullopt;
  return read_flat_format(fields["text"]["format"].json(), "text.format");
}

SamplingParams read_response_sampling(const JsonField& fields) {
  SamplingParams params = read_sampling(fields);
  if (params.n != 1) reject("n", "n must be 1: a response has no choices");
  params.max_tokens = fields.integer("max_output_tokens");
  if (params.max_tokens.value_or(1) < 1) fields["max_output_tokens"].refuse("must be at least 1");
  const std::int64_t alternatives = fields.integer("top_logprobs").value_or(0);
  const std::vector<std::string> included = fields.texts("include");
  if (alternatives != 0 || std::ranges::count(included, "message.output_text.logprobs") > 0) {
    params.logprobs = alternatives;
  }
  if (std::optional<Constraint> format = read_answer_format(fields)) {
    if (params.constraint) {
      reject("text.format", "text.format cannot be used with {}; give only one",
             answer_constraint_field(fields));
    }
    params.constraint = std::move(format);
  }
  return params;
}

bool truncates(const JsonField& fields) {
  const JsonField truncation = fields["truncation"];
  return truncation.is_present() && truncation.choose<bool>({{"auto", true}, {"disabled", false}});
}

std::string settings_of(const JsonField& fields) {
  fields.object("metadata");
  fields.object("reasoning");
  Json settings = {{"instructions", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", Json::object()},
                   {"parallel_tool_calls", true},
                   {"reasoning", nullptr},
                   {"temperature", nullptr},
                   {"text", {{"format", {{"type", "text"}}}}},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()},
                   {"top_logprobs", 0},
                   {"top_p", nullptr},
                   {"truncation", "disabled"}};
  for (auto& [name, value] : settings.get_ref<Json::object_t&>()) {
    if (const Json* given = fields.find(name)) value = *given;
  }
  settings.update({{"background", false}, {"previous_response_id", nullptr}, {"store", false}});
  return to_text(settings);
}

/// Empty if the reply is not constrained.
std::string response_constraint_field(const JsonField& fields) {
  const ResponseTools read = read_response_tools(fields);
  if (read.choice.mode == Mode::kRequired) return "tool_choice";
  if (read_answer_format(fields)) return "text.format";
  if (std::string field = answer_constraint_field(fields); !field.empty()) return field;
  return read.choice.mode != Mode::kNone && std::ranges::any_of(read.tools, &Tool::is_strict)
             ? "tools"
             : "";
}

}  // namespace

ResponseRequest read_response_request(const JsonField& fields, const Engine& engine,
                                      const ChatStyle& style) {
  refuse_stored_state(fields);
  refuse_unsupported_fields(fields, BodyKind::kResponse);
  ChatRequest chat = read_template_settings(fields);
  ResponseTools tools = read_response_tools(fields);
  chat.tools = std::move(tools.tools);
  chat.tool_choice = tools.choice;
  read_response_input(fields, engine.info().takes_images, chat);
  refuse_image_settings(fields, chat);
  chat.reasoning_budget = read_reasoning_budget(fields);
  chat.sampling = read_response_sampling(fields);
  chat.tokenizing.cache_salt = read_cache_salt(fields);
  if (truncates(fields))
    chat.tokenizing.most_tokens = room_for_prompt(chat.sampling.max_tokens, engine);

  PreparedChat prepared = prepare_chat(chat, engine, style);
  read_scheduling_params(fields, Urgency::kLowerFirst, {&prepared.request, 1});
  ResponseOptions reply = {
      .settings = settings_of(fields),
      .format = std::move(prepared.format),
      .tools = std::move(tools.origins),
      .prompt = prepared.request.prompt,
      .stream = fields.boolean("stream").value_or(false),
      .includes_reasoning = fields.boolean("include_reasoning").value_or(true),
      .shows_tokens = fields.boolean("enable_response_messages").value_or(false)};
  return {std::move(prepared.request), std::move(reply), std::move(tools.skipped)};
}

bool response_has_constraint(const JsonField& fields) try {
  return !response_constraint_field(fields).empty();
} catch (const RequestError&) {
  return true;
}

RequestError in_response_terms(const RequestError& error, const JsonField& fields) {
  const std::string& field = error.field();
  const bool is_engines_prompt = field == "prompt" && !fields["prompt"].is_present();
  if (is_engines_prompt || field.starts_with("messages") || field == "continue_final_message") {
    return {"input", error.what()};
  }
  if (field == "constraint") return renamed(error, response_constraint_field(fields));
  if (field == "max_tokens") return renamed(error, "max_output_tokens");
  return field == "logprobs" ? renamed(error, "top_logprobs") : error;
}

}  // namespace sailfin
