#include "engine/engine_core.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/beam_search.h"
#include "engine/config/model_loading.h"
#include "engine/memory/default_drafter.h"
#include "engine/pacing.h"
#include "engine/request/submitted_choices.h"
#include "engine/request/token_rules.h"
#include "engine/request/validation.h"

namespace sailfin {
namespace {

struct Submissions final : Submission {
  std::vector<std::unique_ptr<Submission>> parts;
};

}  // namespace

EngineCore::EngineCore(const EngineOptions& options, HostResources resources)
    : model_(options, resources.folder),
      defaults_(model_.read_defaults()),
      settings_(settle_on(model_, plan_devices(resources.devices))),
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
  if (info_.has_tokenizer) {
    grammars_ = std::make_unique<GrammarCompiler>(*text_->tokenizer(), info_.vocab_size,
                                                  defaults_.eos_tokens);
  }

  const CachePlan& cache = executor_->cache_plan();
  const auto host_blocks = static_cast<int>(info_.host_cache_tokens / settings_.page_size);
  router_.emplace(layout.all_dp_ranks(), settings_.page_size,
                  options.enable_prefix_caching ? cache.blocks + host_blocks : 0);
  outputs_.emplace(text_->tokenizer(), *inbox_);
  const SchedulerOptions scheduling = {.max_sequences = settings_.slots(),
                                       .max_rows = settings_.limits.rows,
                                       .max_sampled_rows = settings_.rows_with_drafts(),
                                       .max_length = cache.max_length,
                                       .blocks = cache.blocks,
                                       .caches_prefixes = options.enable_prefix_caching,
                                       .lookahead = settings_.draft.lookahead(),
                                       .host_pages = executor_->host_pages(),
                                       .pace = pace_steps(settings_, executor_->step_cost())};
  for (int replica = 0; replica < layout.replicas; ++replica) {
    loops_.emplace_back(replica, settings_, scheduling, *executor_, *inbox_, mask_pool_, *outputs_);
  }
}

std::unique_ptr<Submission> EngineCore::submit(std::vector<Request> requests,
                                               OutputCallback on_output,
                                               const std::stop_token& stop) {
  if (!on_output) fail("Engine::submit needs a callback for the outputs");
  const auto callback = std::make_shared<const OutputCallback>(std::move(on_output));
  std::vector<std::shared_ptr<AcceptedRequest>> accepted;
  accepted.reserve(requests.size());
  for (Request& request : requests) {
    std::optional<bool>& skips = request.sampling.skip_special_tokens;
    if (!skips) skips = defaults_.skip_special_tokens;
    auto rules =
        read_token_rules(request.sampling, *text_, info_.vocab_size, grammars_.get(), stop);
    accepted.push_back(
        std::make_shared<AcceptedRequest>(accept_request(std::move(request), defaults_, info_)));
    accepted.back()->rules = std::move(rules);
    accepted.back()->index = static_cast<int>(accepted.size()) - 1;
    accepted.back()->on_output = callback;
    accepted.back()->cache_scope += fmt::format("/{}", cache_resets_.load());
  }

  const std::vector<int> dp_ranks = route(accepted);
  auto submissions = std::make_unique<Submissions>();
  Choices choices;
  for (const auto& request : accepted) {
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

EngineStats EngineCore::stats() const {
  EngineStats total;
  for (const StepLoop& loop : loops_) {
    const EngineStats stats = loop.stats();
    total.running += stats.running;
    total.waiting += stats.waiting;
    total.kv_cache_usage += stats.kv_cache_usage / loops_.size();
    total.preemptions += stats.preemptions;
    total.host_wait_seconds = std::max(total.host_wait_seconds, stats.host_wait_seconds);
    total.tbo_split_steps += stats.tbo_split_steps;
    total.shared_prefix_steps += stats.shared_prefix_steps;
    total.late_masks += stats.late_masks;
    total.drafts += stats.drafts;
    total.draft_tokens += stats.draft_tokens;
    total.accepted_tokens += stats.accepted_tokens;
    total.decode_steps += stats.decode_steps;
    total.step_tokens += stats.step_tokens;
    total.queried_tokens += stats.queried_tokens;
    total.device_hit_tokens += stats.device_hit_tokens;
    total.cancelled_loads += stats.cancelled_loads;
    total.host_hit_tokens += stats.host_hit_tokens;
    total.host_cache_pinned += stats.host_cache_pinned / loops_.size();
    total.host_cache_resident += stats.host_cache_resident / loops_.size();
    total.host_cache_usage += stats.host_cache_usage / loops_.size();
    for (const auto way : {&EngineStats::saved, &EngineStats::loaded}) {
      (total.*way).bytes += (stats.*way).bytes;
      (total.*way).seconds += (stats.*way).seconds;
    }
    std::vector<std::int64_t>& steps = total.steps_by_tokens;
    steps.resize(std::max(steps.size(), stats.steps_by_tokens.size()));
    std::ranges::transform(stats.steps_by_tokens, steps, steps.begin(), std::plus());
    std::vector<std::int64_t>& accepted = total.accepted_tokens_by_position;
    accepted.resize(settings_.draft.most_drafts);
    std::ranges::transform(accepted, stats.accepted_tokens_by_position, accepted.begin(),
                           std::plus());
  }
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
           .host_cache_tokens = host_blocks * settings_.page_size};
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

std::vector<int> EngineCore::route(const std::vector<std::shared_ptr<AcceptedRequest>>& requests) {
  std::vector<std::int64_t> ended;
  for (const StepLoop& loop : loops_) loop.count_ended(ended);
  std::vector<int> dp_ranks;
  dp_ranks.reserve(requests.size());
  // A shared expert's output is rounded together with the experts of its token's own DP rank.
  const bool dp_rank_matters = settings_.layout.dp_size > 1 && model_.config.has_shared_experts();
  const std::lock_guard lock(router_mutex_);
  for (const auto& request : requests) {
    dp_ranks.push_back(
        settings_.is_deterministic && dp_rank_matters
            ? router_->route_by_content(request->prompt, request->choices)
            : router_->route(request->prompt, request->choices, ended, request->cache_scope));
  }
  return dp_ranks;
}

}  // namespace sailfin
