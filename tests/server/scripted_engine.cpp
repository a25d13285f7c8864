#include "server/scripted_engine.h"

#include <utility>

#include "text/template/harmony_prompt.h"
#include "text/template/message_values.h"
#include "text/template/parsed_conversation.h"
#include "text/template/printing.h"

namespace sailfin {
namespace {

class CountedSubmission final : public Submission {
 public:
  CountedSubmission() { ++engine_script().live_submissions; }
  ~CountedSubmission() override { --engine_script().live_submissions; }
};

}  // namespace

EngineScript& engine_script() {
  static EngineScript script;
  return script;
}

struct Engine::Parts {};

Engine::Engine(const EngineOptions& /*options*/) : parts_(std::make_unique<Parts>()) {
  engine_script() = {};
}

Engine::~Engine() = default;

std::unique_ptr<Submission> Engine::submit(std::vector<Request> requests,
                                           std::function<void(Output)> on_output,
                                           const std::stop_token& /*stop*/,
                                           const Assignment& /*assignment*/) {
  if (const auto reason = failure()) throw Error(*reason);
  engine_script().requests = std::move(requests);
  engine_script().emit = std::move(on_output);
  return std::make_unique<CountedSubmission>();
}

std::unique_ptr<Submission> Engine::pool(const PoolingRequest& /*request*/,
                                         // NOLINTNEXTLINE(performance-unnecessary-value-param)
                                         std::function<void(PoolingResult)> /*on_result*/) {
  throw RequestError("model", "the scripted engine only generates");
}

// One token for each byte.
std::vector<TokenId> Engine::tokenize(std::string_view text, bool /*add_special_tokens*/) const {
  return {text.begin(), text.end()};
}

std::vector<TokenId> Engine::tokenize(std::string_view text, bool add_special_tokens,
                                      std::string_view cache_salt) const {
  engine_script().tokenizing_salt = cache_salt;
  return tokenize(text, add_special_tokens);
}

std::string Engine::detokenize(std::span<const TokenId> tokens,
                               bool /*skip_special_tokens*/) const {
  return {tokens.begin(), tokens.end()};
}

std::string Engine::token_bytes(TokenId token) const { return {static_cast<char>(token)}; }

std::string Engine::token_spelling(TokenId token) const { return token_bytes(token); }

std::string Engine::apply_chat_template(const Conversation& conversation) const {
  return conversation.messages;
}

std::string Engine::apply_chat_template(ParsedConversation&& conversation) const {
  const auto render = [](const ParsedConversation& part) {
    return jinja::to_json(
        write_messages(part.messages, {.arguments_as_text = true, .takes_user_images = true}),
        {.item_separator = ",", .key_separator = ":"});
  };
  return engine_script().writes_harmony ? write_harmony_prompt(std::move(conversation), render)
                                        : render(conversation);
}

// An image has no tokens.
std::vector<Image> Engine::read_images(std::span<const ImageSource> /*sources*/,
                                       std::string_view /*cache_salt*/) const {
  return {};
}

std::vector<TokenId> Engine::expand_placeholders(std::vector<TokenId> prompt,
                                                 std::span<const Image> /*images*/) const {
  return prompt;
}

std::shared_ptr<const LoraAdapter> Engine::load_lora(const std::string& /*name*/,
                                                     const std::string& /*path*/,
                                                     bool /*replaces*/) {
  throw RequestError("lora_name", "a script has no adapters");
}
bool Engine::unload_lora(std::string_view /*name*/) { return false; }
std::shared_ptr<const LoraAdapter> Engine::find_lora(std::string_view /*name*/) const { return {}; }
std::vector<std::shared_ptr<const LoraAdapter>> Engine::loras() const { return {}; }

void Engine::reset_prefix_cache() {}

const EngineInfo& Engine::info() const { return engine_script().info; }
EngineStats Engine::stats() const { return engine_script().stats; }
std::optional<std::string> Engine::failure() const { return engine_script().failure; }

}  // namespace sailfin
