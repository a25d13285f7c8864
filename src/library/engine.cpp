#include "sailfin/engine.h"

#include <utility>

#include "core/error.h"
#include "engine/config/speculation.h"
#include "engine/engine_core.h"
#include "engine/images/prompt_images.h"
#include "engine/pooling/pooling_engine.h"
#include "engine/request/validation.h"
#include "options/compat/variables.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {

/// One of the two is set.
struct Engine::Parts {
  Parts(const EngineOptions& options, HostResources resources) {
    if (is_pooling(options, resources.folder)) {
      pooler.emplace(options, std::move(resources));
    } else {
      generator.emplace(options, std::move(resources));
    }
  }

  const ModelText& text() const { return pooler ? pooler->text() : generator->text(); }

  std::optional<EngineCore> generator;
  std::optional<PoolingEngine> pooler;
};

Engine::Engine(const EngineOptions& options) {
  if (options.node_rank > 0) {
    fail(
        "--node-rank is {}, but only the first node takes requests; run `sailfin serve` on this "
        "one",
        options.node_rank);
  }
  read_template_overrides(options);  // A mistake should show before a long download.
  const EngineOptions resolved = with_foreign_variables(options);
  review_speculation(resolved);
  parts_ = std::make_unique<Parts>(resolved, gather_resources(resolved));
}

Engine::~Engine() = default;

std::unique_ptr<Submission> Engine::submit(std::vector<Request> requests,
                                           std::function<void(Output)> on_output,
                                           const std::stop_token& stop) {
  return submit(std::move(requests), std::move(on_output), stop, {});
}

std::unique_ptr<Submission> Engine::submit(std::vector<Request> requests,
                                           std::function<void(Output)> on_output,
                                           const std::stop_token& stop,
                                           const Assignment& assignment) {
  check_generates(info());
  return parts_->generator->submit(std::move(requests), std::move(on_output), stop, assignment);
}

std::unique_ptr<Submission> Engine::pool(const PoolingRequest& request,
                                         std::function<void(PoolingResult)> on_result) {
  if (!parts_->pooler) {
    reject("model",
           "the model generates text, and gives neither embeddings nor scores; start one that "
           "does, or this one with --runner pooling");
  }
  return parts_->pooler->pool(request, std::move(on_result));
}

std::vector<TokenId> Engine::tokenize(std::string_view text, bool add_special_tokens) const {
  return parts_->text().tokenizer_for("prompt").encode(text, add_special_tokens);
}

std::vector<TokenId> Engine::tokenize(std::string_view text, bool add_special_tokens,
                                      std::string_view cache_salt) const {
  return parts_->text().tokenize(text, add_special_tokens, cache_salt);
}

std::string Engine::detokenize(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  const Tokenizer& tokenizer = parts_->text().tokenizer_for("tokens");
  check_tokens("tokens", tokens, info().vocab_size);
  return tokenizer.decode(tokens, skip_special_tokens);
}

std::string Engine::apply_chat_template(const Conversation& conversation) const {
  std::vector<ImageSource> unread;
  return apply_chat_template(
      parse_conversation(conversation, info().takes_images ? &unread : nullptr));
}

std::string Engine::apply_chat_template(ParsedConversation&& conversation) const {
  conversation.image_placeholder = info().image_placeholder;
  return parts_->text().render(std::move(conversation));
}

std::vector<Image> Engine::read_images(std::span<const ImageSource> sources,
                                       std::string_view cache_salt) const {
  if (sources.empty()) return {};
  if (!info().takes_images) reject("images", "this model is served without images");
  return parts_->generator->read_images(sources, cache_salt);
}

std::vector<TokenId> Engine::expand_placeholders(std::vector<TokenId> prompt,
                                                 std::span<const Image> images) const {
  const VisionSpec* vision = parts_->generator ? parts_->generator->vision() : nullptr;
  return sailfin::expand_placeholders(std::move(prompt), images, vision);
}

std::string Engine::token_bytes(TokenId token) const {
  const Tokenizer* tokenizer = parts_->text().tokenizer();
  return tokenizer != nullptr ? std::string(tokenizer->token_bytes(token)) : std::string();
}

std::string Engine::token_spelling(TokenId token) const {
  const Tokenizer* tokenizer = parts_->text().tokenizer();
  return tokenizer != nullptr ? std::string(tokenizer->token_spelling(token)) : std::string();
}

std::shared_ptr<const LoraAdapter> Engine::load_lora(const std::string& name,
                                                     const std::string& path, bool replaces) {
  if (!parts_->generator) reject("lora_name", "a model that embeds or reranks takes no adapters");
  return parts_->generator->loras().load(name, path, replaces);
}

bool Engine::unload_lora(std::string_view name) {
  return parts_->generator && parts_->generator->loras().unload(name);
}

std::shared_ptr<const LoraAdapter> Engine::find_lora(std::string_view name) const {
  return parts_->generator ? parts_->generator->loras().find(name) : nullptr;
}

std::vector<std::shared_ptr<const LoraAdapter>> Engine::loras() const {
  if (!parts_->generator) return {};
  return parts_->generator->loras().list();
}

void Engine::reset_prefix_cache() {
  if (parts_->generator) parts_->generator->reset_prefix_cache();
  parts_->text().forget_prompts();
}

CacheAccess& Engine::cache_access() {
  if (!parts_->generator) {
    fail(
        "a model that embeds or reranks has no KV cache; leave out --kv-events-config and "
        "--kv-transfer-config");
  }
  return parts_->generator->cache_access();
}

const EngineInfo& Engine::info() const {
  return parts_->pooler ? parts_->pooler->info() : parts_->generator->info();
}

EngineStats Engine::stats() const {
  return parts_->pooler ? parts_->pooler->stats() : parts_->generator->stats();
}

std::optional<std::string> Engine::failure() const {
  return parts_->pooler ? parts_->pooler->failure() : parts_->generator->failure();
}

}  // namespace sailfin
