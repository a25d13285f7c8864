#include "engine/engine_core.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/beam_search.h"
#include "engine/config/model_loading.h"
#include "engine/executor/cluster_fingerprint.h"
#include "engine/memory/default_drafter.h"
#include "engine/pacing.h"
#include "engine/request/submitted_choices.h"
#include "engine/request/token_rules.h"
#include "engine/request/validation.h"
#include "engine/total_stats.h"

namespace sailfin {
namespace {

struct Submissions final : Submission {
  int dp_rank_of(int request) const override { return dp_ranks.at(request); }

  std::vector<int> dp_ranks;
  std::vector<std::unique_ptr<Submission>> parts;
};

/// As the prefix cache knows its prompt.
std::span<const TokenId> keys_of(const AcceptedRequest& request) {
  return request.images ? request.images->keys : request.prompt;
}

}  // namespace

EngineCore::EngineCore(const EngineOptions& options, HostResources resources)
    : model_(options, resources.folder),
      defaults_(model_.read_defaults()),
      settings_(settle_on(model_, plan_devices(resources.devices))),
      loras_(model_, settings_, resources.devices.front().device->planner()),
      inbox_(std::make_shared<Inbox>(settings_.layout.replicas, settings_.layout.dp_size)) {
  const auto start = std::chrono::steady_clock::now();
  const Layout& layout = settings_.layout;
  if (layout.ranks() > 1) log_info("The ranks are {}", layout.description());
  auto text = std::async(std::launch::async, [&] {
    return ModelText(model_.folder, parse_load_format(options.load_format),
                     read_template_overrides(options), options.enable_prefix_caching);
  });
  const std::string device = resources.devices.front().device->description();
  executor_.emplace(
      model_, settings_, std::move(resources.devices),
      [this](const std::string& reason) { inbox_->close(failure_message(reason)); },
      [this](int replica) { inbox_->wake(replica); });
  try {
    text_ = text.get();
  } catch (const Error& error) {
    executor_->fail(error.what());
    throw;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  log_info("Loaded {} in {} on {} in {:.2f} s", model_.config.architecture, name_of(settings_.type),
           device, elapsed.count());
  describe(device);
  add_tokenizer_eos();
  if (vision() != nullptr) {
    images_.emplace(model_.config.vision, options, text_->tokenizer(), info_.max_model_len);
    info_.takes_images = true;
    info_.image_placeholder = images_->placeholder_text();
  }
  if (info_.has_tokenizer) {
    grammars_ = std::make_unique<GrammarCompiler>(*text_->tokenizer(), info_.vocab_size,
                                                  defaults_.eos_tokens);
  }

  const CachePlan& cache = executor_->cache_plan();
  const auto host_blocks = static_cast<int>(info_.host_cache_tokens / settings_.page_size);
  router_.emplace(layout.all_dp_ranks(), settings_.page_size,
                  options.enable_prefix_caching ? cache.blocks + host_blocks : 0);
  cache_access_.emplace(
      CacheAccess::Parts{.inbox = inbox_,
                         .executor = &*executor_,
                         .describe_pages = [this] { return describe_pages(); },
                         .choose_dp_rank =
                             [this](std::span<const TokenId> prompt, std::string_view scope) {
                               return route(prompt, 0, scope, std::nullopt);
                             }});
  outputs_.emplace(text_->tokenizer(), *inbox_);
  const SchedulerOptions scheduling = {.max_sequences = settings_.slots(),
                                       .max_rows = settings_.limits.rows,
                                       .max_sampled_rows = settings_.rows_with_drafts(),
                                       .max_length = cache.max_length,
                                       .blocks = cache.blocks,
                                       .caches_prefixes = options.enable_prefix_caching,
                                       .lookahead = settings_.draft.lookahead(),
                                       .host_pages = executor_->host_pages(),
                                       .pace = pace_steps(settings_, executor_->step_cost()),
                                       .tower = tower_options(settings_, executor_->step_cost()),
                                       .lora_slots = settings_.lora.slots};
  for (int replica = 0; replica < layout.replicas; ++replica) {
    loops_.emplace_back(replica, settings_, scheduling, *executor_, *inbox_, mask_pool_, *outputs_,
                        *cache_access_);
  }
}

std::unique_ptr<Submission> EngineCore::submit(std::vector<Request> requests,
                                               OutputCallback on_output,
                                               const std::stop_token& stop,
                                               const Assignment& assignment) {
  if (!on_output) fail("Engine::submit needs a callback for the outputs");
  std::vector<std::shared_ptr<AcceptedRequest>> accepted;
  accepted.reserve(requests.size());
  for (Request& request : requests) {
    std::optional<bool>& skips = request.sampling.skip_special_tokens;
    if (!skips) skips = defaults_.skip_special_tokens;
    auto rules =
        read_token_rules(request.sampling, *text_, info_.vocab_size, grammars_.get(), stop);
    auto images = place_images(request);
    accepted.push_back(
        std::make_shared<AcceptedRequest>(accept_request(std::move(request), defaults_, info_)));
    accepted.back()->rules = std::move(rules);
    accepted.back()->images = std::move(images);
    check_whole_tiles(*accepted.back());
    accepted.back()->index = static_cast<int>(accepted.size()) - 1;
    const LoraAdapter* const lora = accepted.back()->lora.get();
    accepted.back()->cache_scope = cache_access_->scope_of(accepted.back()->cache_scope, lora);
    if (lora != nullptr) accepted.back()->packed_lora = loras_.packed_of(*lora);
    accepted.back()->is_handed_over = assignment.is_handed_over;
    if (assignment.dp_rank) check_dp_rank(*assignment.dp_rank, keys_of(*accepted.back()));
  }

  auto submissions = std::make_unique<Submissions>();
  std::vector<int>& dp_ranks = submissions->dp_ranks;
  for (const auto& request : accepted) {
    dp_ranks.push_back(
        route(keys_of(*request), request->choices, request->cache_scope, assignment.dp_rank));
  }
  const auto callback = std::make_shared<const OutputCallback>(
      [dp_ranks, on_output = std::move(on_output)](Output output) {
        output.dp_rank = dp_ranks[output.request];
        on_output(std::move(output));
      });
  Choices choices;
  for (const auto& request : accepted) {
    request->on_output = callback;
    if (request->beams) {
      submissions->parts.push_back(
          start_beam_search(request, dp_ranks[request->index], inbox_, text_->tokenizer()));
      continue;
    }
    const std::uint64_t seed = request->seed ? *request->seed : next_seed();
    for (int index = 0; index < request->choices; ++index) {
      choices.push_back(std::make_shared<Choice>(request, index, random_bits(seed, index),
                                                 dp_ranks[request->index]));
    }
  }
  submissions->parts.push_back(std::make_unique<SubmittedChoices>(inbox_, std::move(choices)));
  return submissions;
}

std::vector<Image> EngineCore::read_images(std::span<const ImageSource> sources,
                                           std::string_view cache_salt) {
  return images_->read(sources, cache_salt);
}

void EngineCore::reset_prefix_cache() {
  cache_access_->reset();
  if (images_) images_->forget();
}

std::shared_ptr<const PromptImages> EngineCore::place_images(const Request& request) const {
  if (request.images.empty()) return nullptr;
  check_origin(request.images, vision());
  // No adapter changes the tower, so all share its features.
  return std::make_shared<const PromptImages>(
      request, cache_access_->scope_of(request.cache_salt, nullptr), settings_.page_size);
}

void EngineCore::check_whole_tiles(const AcceptedRequest& request) const {
  if (!request.images || !vision()->has_whole_images) return;
  const int tokens = std::ranges::max(request.images->tiles, {}, &PromptTile::tokens).tokens();
  const int rows = tokens * request.rows_per_scored + request.extra_rows + settings_.slots();
  if (rows > settings_.limits.rows) {
    reject("prompt",
           "this model reads an image's {} tokens in one step, for which --max-num-batched-tokens "
           "must be at least {}, or --max-num-seqs lower",
           tokens, rows);
  }
  const CacheSpec& spec = executor_->cache_spec();
  const int length = static_cast<int>(request.prompt.size()) + request.max_tokens;
  const std::int64_t groups = spec.groups();
  // A window cannot move on within the image.
  const std::int64_t pages =
      std::min(spec.pages_for(length) + groups * ceil_div(tokens, settings_.page_size),
               groups * ceil_div(length, settings_.page_size));
  if (pages > groups * executor_->cache_plan().blocks) {
    reject("prompt",
           "the KV cache has no room for this prompt with a whole image; lower max_tokens");
  }
}

EngineStats EngineCore::stats() const {
  std::vector<EngineStats> by_dp_rank;
  for (const StepLoop& loop : loops_) loop.list_stats(by_dp_rank);
  EngineStats total = total_of(std::move(by_dp_rank));
  if (images_) total.decoded_images = images_->decoded_images();
  const std::lock_guard lock(router_mutex_);
  for (const std::int64_t count : router_->routed()) {
    total.requests_by_rank.insert(total.requests_by_rank.end(), settings_.layout.tp_size, count);
  }
  return total;
}

void EngineCore::describe(const std::string& device) {
  const CachePlan& cache = executor_->cache_plan();
  const CacheSpec& spec = executor_->cache_spec();
  const std::int64_t host_blocks = executor_->host_pages() / spec.groups();
  info_ = {.device = device,
           .dtype = std::string(name_of(settings_.type)),
           .vocab_size = model_.config.vocab_size,
           .max_model_len = cache.max_length,
           .max_num_seqs = settings_.max_num_seqs,
           .max_num_batched_tokens = settings_.limits.rows,
           .block_size = settings_.page_size,
           .kv_cache_tokens = std::int64_t{cache.blocks} * settings_.page_size,
           .has_tokenizer = text_->tokenizer() != nullptr,
           .ranks = executor_->ranks(),
           .tokenizer_config = text_->config(),
           .speculative_method = std::string(name_of(settings_.draft.method())),
           .num_speculative_tokens = settings_.draft.most_drafts,
           .max_logprobs = settings_.max_logprobs,
           .logprobs_mode = model_.options.logprobs_mode,
           .host_cache_tokens = host_blocks * settings_.page_size,
           .dp_ranks = settings_.layout.all_dp_ranks(),
           .max_loras = settings_.lora.slots};
  if (cache.max_length < settings_.max_length) {
    log_warning("The context is cut from the model's {} tokens to the {} that the KV cache holds",
                settings_.max_length, cache.max_length);
  }
  const auto show_blocks = [&](std::int64_t blocks) {
    return fmt::format("{} ({}{})", blocks * settings_.page_size,
                       show_bytes(blocks * spec.block_bytes()),
                       info_.ranks.size() > 1 ? " on each rank" : "");
  };
  log_info("The context is {} tokens, and the KV cache holds {}", info_.max_model_len,
           show_blocks(cache.blocks));
  if (host_blocks > 0) {
    log_info("The host tier holds another {}; --kv-offloading-size sets that, and 0 turns it off",
             show_blocks(host_blocks));
  }
  if (const std::size_t bytes = spec.state_bytes(); bytes > 0) {
    log_info("Each running request takes {} of that for its recurrent state", show_bytes(bytes));
  }
  if (const DraftSettings& draft = settings_.draft; draft.most_drafts > 0) {
    const std::string origin =
        draft.asked.model.empty() ? "the model's MTP head" : draft.asked.model;
    log_info("Speculating with up to {} drafts a step, {}{}", draft.most_drafts,
             draft.source ? "from " + origin : "looked up in each request's own tokens",
             draft.asked.is_default ? "; --speculative-config none turns it off" : "");
  }
  if (settings_.lora.slots > 0) {
    log_info("A step mixes up to {} LoRA adapters, of ranks up to {}", settings_.lora.slots,
             settings_.lora.rank);
  }
  if (!info_.has_tokenizer) log_warning("There is no tokenizer.json, so only token ids are served");
}

/// Some chat models name the end of a turn only in the tokenizer's files.
void EngineCore::add_tokenizer_eos() {
  if (!info_.has_tokenizer) return;
  for (const TokenId token : text_->tokenizer()->eos_tokens()) {
    if (token < info_.vocab_size) defaults_.eos_tokens.push_back(token);
  }
}

std::uint64_t EngineCore::next_seed() {
  return random_bits(model_.options.seed, settings_.is_deterministic ? 0 : seeds_given_++);
}

/// A shared expert's output is rounded together with the experts of its token's own DP rank.
bool EngineCore::routes_by_content() const {
  return settings_.is_deterministic && settings_.layout.dp_size > 1 &&
         model_.config.has_shared_experts();
}

void EngineCore::check_dp_rank(int dp_rank, std::span<const TokenId> prompt) {
  if (dp_rank < 0 || dp_rank >= info_.dp_ranks) {
    reject("dp_rank", "the DP rank must be from 0 to {}, not {}", info_.dp_ranks - 1, dp_rank);
  }
  if (routes_by_content() && route(prompt, 0, {}, std::nullopt) != dp_rank) {
    reject("dp_rank",
           "under --deterministic, this model's DP rank follows from the prompt; name none");
  }
}

int EngineCore::route(std::span<const TokenId> prompt, int choices, std::string_view scope,
                      std::optional<int> dp_rank) {
  std::vector<std::int64_t> ended;
  for (const StepLoop& loop : loops_) loop.count_ended(ended);
  const std::lock_guard lock(router_mutex_);
  if (!dp_rank) {
    return routes_by_content() ? router_->route_by_content(prompt, choices)
                               : router_->route(prompt, choices, ended, scope);
  }
  router_->send_to(*dp_rank, prompt, choices, scope);
  return *dp_rank;
}

std::string EngineCore::describe_pages() const {
  std::string text = executor_->page_map().description();
  // Another layout rounds otherwise, and its pages would stay in this cache.
  if (const Layout& layout = settings_.layout; settings_.is_deterministic) {
    text += fmt::format("\n{} {} {}", layout.tp_size, layout.dp_size, layout.is_expert_parallel);
  }
  for (const auto& [name, value] : cache_fingerprint(model_, settings_)) text += "\n" + value;
  return text;
}

}  // namespace sailfin
