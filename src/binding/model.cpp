#include "binding/model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "checkpoint/config/config.h"
#include "checkpoint/config/generation_config.h"
#include "core/error.h"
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

void add_images(const JsonField& body, const Engine& engine, Request& request) {
  std::vector<ImageSource> sources;
  for (const JsonField& url : body["images"].items()) sources.push_back({.url = url.text()});
  if (!sources.empty() && body["truncate_prompt_tokens"].is_present()) {
    reject("truncate_prompt_tokens", "a prompt with images cannot be truncated");
  }
  request.images = engine.read_images(sources, request.cache_salt);
  request.prompt = engine.expand_placeholders(std::move(request.prompt), request.images);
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

std::int64_t Model::load_lora(const std::string& name, const std::string& path) {
  auto lora = engine_->load_lora(name, path, /*replaces=*/true);
  const std::lock_guard lock(mutex_);
  return loras_.emplace(lora->id, lora).first->first;
}

std::shared_ptr<const LoraAdapter> Model::lora(std::int64_t id) const {
  const std::lock_guard lock(mutex_);
  return loras_.at(id);
}

Request Model::read_request(const JsonField& body) const {
  check_generates(engine_->info());
  Request request = std::move(read_completion_request(body, *engine_).requests.front());
  if (body["images"].is_present()) add_images(body, *engine_, request);
  // Here a missing limit is the rest of the context, whatever the model advises.
  const std::int64_t room = engine_->info().max_model_len - std::ssize(request.prompt);
  request.sampling.max_tokens =
      body.integer("max_tokens").value_or(std::max<std::int64_t>(room, 1));
  if (!honours_priority_) request.priority = 0;
  // Engine::submit checks this too, but could not say which of many prompts is at fault.
  accept_request(request, {}, engine_->info());
  return request;
}

Json Model::render(const JsonField& arguments) const {
  const std::optional<std::string> text = arguments.text("chat_template");
  const std::unique_ptr<ChatTemplate> given = text ? load_template(options_, *text) : nullptr;
  const EngineInfo& info = engine_->info();
  Json prompts = Json::array();
  for (const Json& messages : arguments["conversations"].json()) {
    ImageSources images;
    ParsedConversation conversation = {
        .messages = read_messages(messages, info.takes_images ? &images : nullptr),
        .variables = arguments["variables"].json(),
        .add_generation_prompt = arguments.boolean("add_generation_prompt").value_or(false),
        .continue_final_message = arguments.boolean("continue_final_message").value_or(false),
        .image_placeholder = info.image_placeholder};
    Json urls = Json::array();
    for (ImageSource& image : images) urls.push_back(std::move(image.url));
    prompts.push_back({{"prompt", given ? given->render(std::move(conversation))
                                        : engine_->apply_chat_template(std::move(conversation))},
                       {"multi_modal_data", {{"image", std::move(urls)}}}});
  }
  return prompts;
}

}  // namespace sailfin::binding
