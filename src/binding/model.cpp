#include "binding/model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "checkpoint/config/config.h"
#include "checkpoint/config/generation_config.h"
#include "engine/request/validation.h"
#include "server/openai/generation_request.h"
#include "text/template/chat_template.h"
#include "text/template/parsed_conversation.h"

namespace sailfin::binding {
namespace {

std::unique_ptr<ChatTemplate> load_template(EngineOptions options, std::string text) try {
  options.chat_template = std::move(text);
  return ChatTemplate::load(options.model, read_template_overrides(options));
} catch (const Error& error) {
  throw RequestError("chat_template", error.what());
}

}  // namespace

Model::Model(EngineOptions options, bool honours_priority)
    : options_(std::move(options)), honours_priority_(honours_priority) {}

void Model::load(const std::string& folder) {
  if (folder != options_.model) options_.revision = EngineOptions().revision;
  // The program may change its directory later.
  options_.model = std::filesystem::absolute(folder);
  engine_ = std::make_unique<Engine>(options_);
  is_loaded_ = true;
}

Json Model::sampling_defaults() const {
  const bool takes_file = options_.generation_config == "auto";
  const GenerationConfig config = read_generation_config(
      options_.model, read_config(options_.model, options_.hf_overrides),
      engine_->info().vocab_size, {takes_file, options_.override_generation_config});
  Json defaults = Json::object();
  const auto add = [&](const char* name, const auto& value) {
    if (value) defaults[name] = *value;
  };
  add("temperature", config.temperature);
  add("top_p", config.top_p);
  add("top_k", config.top_k);
  add("min_p", config.min_p);
  add("repetition_penalty", config.repetition_penalty);
  add("presence_penalty", config.presence_penalty);
  add("frequency_penalty", config.frequency_penalty);
  add("max_tokens", config.max_new_tokens);
  add("skip_special_tokens", config.skip_special_tokens);
  return defaults;
}

Request Model::read_request(const JsonField& body) const {
  check_generates(engine_->info());
  Request request = std::move(read_completion_request(body, *engine_).requests.front());
  // Here a missing limit is the rest of the context, whatever the model advises.
  const std::int64_t room = engine_->info().max_model_len - std::ssize(request.prompt);
  request.sampling.max_tokens =
      body.integer("max_tokens").value_or(std::max<std::int64_t>(room, 1));
  if (!honours_priority_) request.priority = 0;
  // Engine::submit checks this too, but could not say which of many prompts is at fault.
  accept_request(request, {}, engine_->info());
  return request;
}

std::vector<std::string> Model::render(const JsonField& arguments) const {
  const std::optional<std::string> text = arguments.text("chat_template");
  const std::unique_ptr<ChatTemplate> given = text ? load_template(options_, *text) : nullptr;
  std::vector<std::string> prompts;
  for (const Json& messages : arguments["conversations"].json()) {
    ParsedConversation conversation = {
        .messages = read_messages(messages),
        .variables = arguments["variables"].json(),
        .add_generation_prompt = arguments.boolean("add_generation_prompt").value_or(false),
        .continue_final_message = arguments.boolean("continue_final_message").value_or(false)};
    prompts.push_back(given ? given->render(std::move(conversation))
                            : engine_->apply_chat_template(std::move(conversation)));
  }
  return prompts;
}

}  // namespace sailfin::binding
