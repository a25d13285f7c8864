#include "cli/bench/replay/replay.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/bench/draft_counts.h"
#include "cli/bench/replay/agentx.h"
#include "cli/bench/replay/figures.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

/// Each takes a connection, and Linux has fewer ports to give than twice this.
constexpr int kMostLiveConversations = 16384;

void check(const ReplayOptions& options) {
  if (options.live_conversations > kMostLiveConversations) {
    fail("--live-conversations must be at most {}, not {}", kMostLiveConversations,
         options.live_conversations);
  }
  const double least = options.start_min_ratio;
  const double most = options.start_max_ratio;
  if (!(least >= 0 && least <= most && most <= 1)) {
    fail(
        "--trajectory-start-min-ratio and --trajectory-start-max-ratio must be from 0 to 1 and in "
        "that order, not {} and {}",
        least, most);
  }
  const auto& [gap_scale, max_gap, duration] = options.pace;
  if (!(gap_scale >= 0 && std::isfinite(gap_scale))) {
    fail("--gap-scale must be a number of at least 0, not {}", gap_scale);
  }
  if (!(max_gap >= 0)) fail("--max-gap must be at least 0, not {}", max_gap);
  if (duration && !(*duration > 0 && std::isfinite(*duration))) {
    fail("--benchmark-duration must be a number above 0, not {}", *duration);
  }
}

void check_beside(const ReplayOptions& options, const WorkloadOptions& workload) {
  const WorkloadOptions defaults;
  const LoadOptions& load = workload.load;
  const auto refuse_if = [](bool is_given, std::string_view flag) {
    if (!is_given) return;
    fail("{} does not apply to a replay, whose load --live-conversations and --gap-scale set",
         flag);
  };
  refuse_if(load.request_rate != defaults.load.request_rate, "--request-rate");
  refuse_if(load.burstiness != defaults.load.burstiness, "--burstiness");
  refuse_if(load.max_concurrency.has_value(), "--max-concurrency");
  if (workload.num_warmups > 1) {
    log_warning("A replay warms up with its histories, whatever number --num-warmups has above 0");
  }
  if (options.pace.duration && workload.dataset.num_prompts != defaults.dataset.num_prompts) {
    fail("give --benchmark-duration or --num-prompts, not both");
  }
  if (workload.dataset.name != kAgentXDataset) return;
  if (workload.dataset.path.empty()) {
    fail("--dataset-name agentx needs --dataset-path; --dataset-name agent needs no traces");
  }
  if (options.stand_in != StandInOptions()) {
    log_warning("--dataset-name agentx does not use the --agent-* flags");
  }
}

int context_len_of(const ReplayTarget& target) {
  const int limit = std::min(target.max_model_len.value_or(kLongestTurn), kLongestTurn);
  // A chat template adds tokens to the whole, and to each message.
  constexpr int kTemplateTokens = 64;
  constexpr int kTokensPerAddedToken = 50;
  return target.body.is_chat ? limit - kTemplateTokens - limit / kTokensPerAddedToken : limit;
}

}  // namespace

Replay::Replay(ReplayOptions options, WorkloadOptions workload, std::int64_t seed)
    : options_(options), workload_(std::move(workload)), seed_(seed) {
  check(options_);
  check_beside(options_, workload_);
  warn_of_unused_flags(workload_.dataset);
  if (workload_.dataset.name != kAgentXDataset) return;
  for (Conversation& trace : read_agentx(workload_.dataset.path)) {
    traces_.push_back(std::make_shared<const Conversation>(std::move(trace)));
  }
}

Measurement Replay::run(const ReplayTarget& target) const {
  RemoteServer& server = target.server;
  const auto make_caller = [&] { return server.make_caller(target.endpoint, target.body.stream); };
  const bool shows_progress = workload_.load.shows_progress;
  Player player(make_source(context_len_of(target)), options_.live_conversations, target.writer);
  const std::int64_t history_tokens =
      workload_.num_warmups > 0 ? player.warm_up(*make_caller(), shows_progress) : 0;

  const std::string before = server.metrics();
  PlayResult result =
      player.play(*make_caller(), options_.pace, workload_.dataset.num_prompts, shows_progress);
  const std::string after = server.metrics();
  if (result.load.records.empty()) {
    fail("no request ended in {:.3g} s: raise --benchmark-duration", result.load.duration);
  }

  Json figures = {{"live_conversations", options_.live_conversations},
                  {"gap_scale", options_.pace.gap_scale},
                  {"history_tokens", history_tokens},
                  {"unfinished", result.unfinished}};
  figures.update(cache_figures(result, read_cache_counts(before), read_cache_counts(after)));
  figures.update(user_figures(result.load.records, target.body.stream));
  const std::optional<EngineStats> drafts_before = read_draft_counts(before);
  if (const auto drafts_after = drafts_before ? read_draft_counts(after) : std::nullopt) {
    figures.update(draft_figures(*drafts_before, *drafts_after, /*is_pinned=*/false));
  }
  return {workload_.dataset.name, std::move(result.load), std::move(figures)};
}

Player::Source Replay::make_source(int context_len) const {
  const bool is_drawn = traces_.empty();
  return [this, stand_in = is_drawn ? settle(options_.stand_in, context_len) : StandInOptions(),
          traces = playable_traces(context_len)](int seat, std::int64_t round) {
    // A seat's conversations do not depend on which seat ends first, and so not on the server.
    const std::int64_t number = seat + round * options_.live_conversations;
    std::seed_seq seeds = {seed_, seed_ >> 32, number};
    std::mt19937_64 random(seeds);
    auto conversation = traces.empty()
                            ? std::make_shared<const Conversation>(draw_stand_in(stand_in, random))
                            : traces[number % std::ssize(traces)];
    const double share = std::lerp(options_.start_min_ratio, options_.start_max_ratio,
                                   std::uniform_real_distribution<double>()(random));
    // The runs of a sweep must not find each other's prompts in the cache.
    const std::uint64_t salt = random() + options_.live_conversations;
    return LiveConversation{Playback(std::move(conversation), round == 0 ? share : 0), salt};
  };
}

std::vector<std::shared_ptr<const Conversation>> Replay::playable_traces(int context_len) const {
  std::vector<std::shared_ptr<const Conversation>> traces = traces_;
  const std::size_t too_long = std::erase_if(
      traces, [&](const auto& trace) { return longest_context(*trace) > context_len; });
  if (too_long > 0 && traces.empty()) {
    fail("no trace of {} fits in the context, which has room for {} tokens", workload_.dataset.path,
         context_len);
  }
  if (too_long > 0) {
    log_warning("Leaving out {} of {} traces, since the context has room for only {} tokens",
                too_long, traces_.size(), context_len);
  }
  std::mt19937_64 random(seed_);
  std::ranges::shuffle(traces, random);
  return traces;
}

}  // namespace sailfin::bench
