#include "engine/step_loop.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <exception>
#include <iterator>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

constexpr const char* kBrokenLogits =
    "the model's logits hold NaN or infinity; if it runs in float16, try --dtype bfloat16";

/// The results of a run that count: those up to the first rejected draft, or to the reply's end.
std::span<const SampleResult> gained_of(const Choice& choice, std::span<const SampleResult> run) {
  if (run.empty()) return run;
  const int most = std::min(run.front().accepted_drafts + 1, choice.tokens_left());
  int count = 1;
  while (count < most && !choice.request->is_ended_by(run[count - 1].chosen.token)) ++count;
  return run.first(count);
}

/// `newest` is as in StepResults.
void note_drafts(const Chunk& chunk, std::span<const TokenId> newest) {
  auto& choice = static_cast<Choice&>(*chunk.sequence);
  if (newest.empty() || !choice.masks) return;
  std::ranges::copy(newest.subspan(choice.slot() * (1 + kMostDrafts) + 1, kMostDrafts),
                    choice.drafts.begin());
}

int prompt_rows_of(const Chunk& chunk) {
  return std::max(std::min(chunk.end(), chunk.sequence->prompt_length()) - chunk.start, 0);
}

void count_step(std::size_t tokens, EngineStats& counts) {
  if (tokens == 0) return;
  const std::size_t bucket = std::bit_width(tokens - 1);
  counts.steps_by_tokens.resize(std::max(counts.steps_by_tokens.size(), bucket + 1));
  ++counts.steps_by_tokens[bucket];
  counts.step_tokens += static_cast<std::int64_t>(tokens);
}

void stamp_newcomers(const std::vector<Chunk>& chunks) {
  using Clock = std::chrono::steady_clock;
  for (const Chunk& chunk : chunks) {
    Clock::time_point& time = static_cast<Choice&>(*chunk.sequence).scheduled_at;
    if (time == Clock::time_point()) time = Clock::now();
  }
}

}  // namespace

StepLoop::StepLoop(int replica, const Settings& settings, const SchedulerOptions& options,
                   Executor& executor, Inbox& inbox, MaskPool& mask_pool, OutputThread& outputs,
                   const CacheAccess& cache_access)
    : replica_(replica),
      settings_(settings),
      executor_(executor),
      inbox_(inbox),
      outputs_(outputs),
      cache_access_(cache_access),
      masks_(mask_pool, inbox, replica, executor.vocab_size()),
      policy_(executor.draft_policy()),
      host_progress_(settings.layout.dp_size),
      arrived_(settings.layout.dp_size),
      steps_(settings.steps_in_flight, ChunksByRank(settings.layout.dp_size)),
      counts_(settings.layout.dp_size, {.accepted_tokens_by_position =
                                            std::vector<std::int64_t>(settings.draft.most_drafts)}),
      stats_(counts_),
      ended_(settings.layout.dp_size) {
  for (int dp_rank = 0; dp_rank < settings.layout.dp_size; ++dp_rank)
    schedulers_.emplace_back(options, executor.cache_spec());
  thread_ = std::thread([this] { run(); });
}

StepLoop::~StepLoop() {
  inbox_.close("the engine was shut down");
  thread_.join();
}

void StepLoop::list_stats(std::vector<EngineStats>& stats) const {
  const std::lock_guard lock(stats_mutex_);
  stats.insert(stats.end(), stats_.begin(), stats_.end());
}

void StepLoop::count_ended(std::vector<std::int64_t>& counts) const {
  const std::lock_guard lock(stats_mutex_);
  counts.insert(counts.end(), ended_.begin(), ended_.end());
}

void StepLoop::run() {
  try {
    serve();
  } catch (const std::exception& error) {
    executor_.fail(error.what());
    // Another thread may have failed first, and not have closed it yet.
    inbox_.close(failure_message(error.what()));
  }
  fail_unfinished();
}

void StepLoop::serve() {
  while (read_mail()) {
    const bool has_launched = launch_step();
    const std::size_t in_flight = launched_ - retired_;
    if (in_flight == 0) {
      wait_for_work();
    } else if (in_flight == steps_.size() || !has_launched) {
      retire_step();
    }
  }
  // Ranks that were stopped in the middle of a step would take each other for dead.
  while (retired_ < launched_) retire_step();
}

bool StepLoop::read_mail() {
  Inbox::Mail mail = inbox_.take(replica_);
  Report report;
  for (std::shared_ptr<Choice>& choice : mail.arrived) {
    arrived_[choice->dp_rank % arrived_.size()] += choice->routed;
    if (choice->needs_model()) {
      Scheduler& scheduler = scheduler_of(*choice);
      scheduler.add(choice);
      ask_for_drafts(*choice,
                     std::min(scheduler.running() + scheduler.waiting(), settings_.slots()), 0);
    } else {
      report.updates.push_back({.choice = std::move(choice), .finish = FinishReason::kLength});
    }
  }
  for (const auto& choice : mail.cancelled) {
    Scheduler& scheduler = scheduler_of(*choice);
    if (!scheduler.cache().has_arrived(choice->page_table())) ++counts_of(*choice).cancelled_loads;
    scheduler.finish(*choice);
  }
  for (const auto& choice : mail.resumed) Scheduler::resume(*choice);
  std::ranges::move(mail.errands, std::back_inserter(errands_));
  outputs_.post(std::move(report));
  return !mail.is_last;
}

void StepLoop::wait_for_work() {
  const auto is_busy = [](const Scheduler& it) { return it.cache().host().is_busy(); };
  std::optional<std::chrono::milliseconds> patience;
  if (std::ranges::any_of(schedulers_, is_busy)) patience = settings_.patience;
  if (inbox_.wait(replica_, patience)) return;
  fail("a copy to or from the host tier has not ended after {} s",
       std::chrono::duration<double>(settings_.patience).count());
}

void StepLoop::run_errands(int dp_rank) {
  std::erase_if(errands_, [&](const Errand& errand) {
    return errand.dp_rank % std::ssize(schedulers_) == dp_rank &&
           errand.run(schedulers_[dp_rank].cache());
  });
}

void StepLoop::schedule(ChunksByRank& step) {
  // DP ranks step together, so a long step of one holds up the decoding of all.
  const bool any_decodes =
      step.size() > 1 && std::ranges::any_of(schedulers_, &Scheduler::has_decoders);
  for (int dp_rank = 0; dp_rank < std::ssize(step); ++dp_rank) {
    Scheduler& scheduler = schedulers_[dp_rank];
    if (executor_.host_pages() > 0) {
      host_progress_[dp_rank] = executor_.host_progress(replica_, dp_rank);
      scheduler.advance(host_progress_[dp_rank].pages);
    }
    run_errands(dp_rank);
    scheduler.schedule(step[dp_rank], any_decodes);
    if (CacheJournal& journal = scheduler.cache().journal(); journal.has_changes()) {
      cache_access_.report(replica_ * settings_.layout.dp_size + dp_rank, journal.take());
    }
    const auto has_rows = [&](const ChunksByRank& other) { return !other[dp_rank].empty(); };
    Transfers transfers =
        scheduler.take_transfers(static_cast<int>(std::ranges::count_if(steps_, has_rows)));
    if (!transfers.empty()) executor_.transfer(replica_, dp_rank, std::move(transfers));
  }
}

bool StepLoop::launch_step() {
  ChunksByRank& step = steps_[launched_ % steps_.size()];
  schedule(step);
  std::ranges::for_each(step, stamp_newcomers);
  publish_stats();
  if (std::ranges::all_of(step, &std::vector<Chunk>::empty)) return false;
  std::vector<StepOrder> orders = order_step(step, settings_);
  for (std::size_t dp_rank = 0; dp_rank < orders.size(); ++dp_rank) {
    add_tower_work(schedulers_[dp_rank].tower().work(), orders[dp_rank].images);
  }
  if (orders.front().shape.parts.size() > 1) ++counts_.front().tbo_split_steps;
  if (orders.front().shape.shares_keys) ++counts_.front().shared_prefix_steps;
  std::ranges::transform(orders, read_shares_.begin(),
                         [](const StepOrder& order) { return read_share(order.sequences); });
  const bool has_masks = std::ranges::any_of(orders, &StepOrder::mask_count);
  load_loras(step);
  executor_.launch(replica_, std::move(orders));
  ++launched_;
  if (has_masks) send_masks(step);
  return true;
}

void StepLoop::load_loras(const ChunksByRank& step) {
  for (int dp_rank = 0; dp_rank < std::ssize(step); ++dp_rank) {
    for (const Chunk& chunk : step[dp_rank]) {
      if (!chunk.loads_lora) continue;
      const Choice& choice = choice_of(chunk);
      executor_.load_lora(replica_, dp_rank, choice.lora_slot(), *choice.request->packed_lora);
    }
  }
}

/// The devices run the step's forward pass meanwhile.
void StepLoop::send_masks(ChunksByRank& step) {
  while (retired_ + 1 < launched_) retire_step();
  int choices = 0;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    const Scheduler& scheduler = schedulers_[dp_rank];
    choices += std::max<int>(scheduler.running(), step[dp_rank].size()) + scheduler.waiting();
  }
  int dp_rank = 0;
  for (StepMasks& masks : masks_.gather(step, /*is_alone=*/choices == 1)) {
    if (!masks.empty()) executor_.sample(replica_, dp_rank, std::move(masks));
    ++dp_rank;
  }
}

void StepLoop::retire_step() {
  ChunksByRank& step = steps_[retired_++ % steps_.size()];
  const std::vector<RankResult> ranks = executor_.finish(replica_);
  masks_.note_step_end();
  counts_.front().host_wait_seconds = ranks.front().host_wait_seconds;
  Report report;
  for (std::size_t dp_rank = 0; dp_rank < step.size(); ++dp_rank) {
    const std::size_t tokens_before = report.tokens.size();
    std::size_t prompt_rows = 0;
    const RankResult& sampling_rank = ranks[dp_rank * settings_.layout.tp_size];
    std::span results(sampling_rank.samples);
    std::span alternatives(sampling_rank.alternatives);
    for (const Chunk& chunk : step[dp_rank]) {
      const AcceptedRequest& request = *choice_of(chunk).request;
      const std::size_t named = request.logprob_tokens.size();
      const std::size_t count =
          chunk.scored_count + chunk.sampled_count() + (chunk.samples ? named : 0);
      prompt_rows += prompt_rows_of(chunk);
      // A choice that ended after this step was launched has no use for it.
      if (!chunk.sequence->is_finished()) {
        note_drafts(chunk, sampling_rank.newest);
        retire_chunk(chunk, results.first(count), alternatives, report);
      }
      if (const auto& masks = choice_of(chunk).masks; masks && chunk.sequence->is_finished()) {
        masks->release();
      }
      results = results.subspan(count + (chunk.void_samples > 0 ? chunk.void_samples + named : 0));
      const int sampled = chunk.sampled_count() + chunk.void_samples;
      alternatives = alternatives.subspan(request.alternatives_of(chunk.scored_count, sampled));
    }
    step[dp_rank].clear();
    count_step(prompt_rows + report.tokens.size() - tokens_before, counts_[dp_rank]);
  }
  // First, so that whoever gets an Output sees the load as it is after it.
  publish_stats();
  outputs_.post(std::move(report));
}

void StepLoop::retire_chunk(const Chunk& chunk, std::span<const SampleResult> results,
                            std::span<const ScoredToken> alternatives, Report& report) {
  Scheduler& scheduler = scheduler_of(*chunk.sequence);
  if (results.empty()) {
    scheduler.retire(chunk, {});
    return;
  }
  Update& update =
      report.updates.emplace_back(Update{.choice = std::static_pointer_cast<Choice>(chunk.sequence),
                                         .cached_tokens = chunk.sequence->cached_tokens(),
                                         .preemptions = chunk.sequence->preemptions(),
                                         .first_score = static_cast<int>(report.scores.size()),
                                         .prompt_scores = chunk.scored_count,
                                         .first_alternative = report.alternatives.size()});
  Choice& choice = *update.choice;
  const bool has_no_token = chunk.samples && choice.masks && choice.masks->is_at_end();
  const std::span gained =
      has_no_token ? results.first(0) : gained_of(choice, results.subspan(chunk.scored_count));
  const std::vector<TokenId>& named = choice.request->logprob_tokens;
  results = results.first(chunk.scored_count + gained.size() * (1 + named.size()));
  const auto is_broken = [](const SampleResult& result) { return result.chosen.token == kNoToken; };
  if (std::ranges::any_of(results, is_broken)) {
    update.finish = FinishReason::kError;
    update.fault = std::make_shared<Fault>(Fault{kBrokenLogits});
    scheduler.finish(choice);
    return;
  }

  const bool wants_all_scores = choice.request->sampling.top_logprobs >= 0;
  const std::span scores = wants_all_scores ? results : results.first(chunk.scored_count);
  report.scores.insert(report.scores.end(), scores.begin(), scores.end());
  const std::span listed =
      alternatives.first(choice.request->alternatives_of(chunk.scored_count, gained.size()));
  report.alternatives.insert(report.alternatives.end(), listed.begin(), listed.end());
  if (has_no_token) {
    update.fault = choice.masks->fault();
    update.finish = update.fault ? FinishReason::kError : FinishReason::kStop;
    scheduler.finish(choice);
    return;
  }
  update.tokens = {std::ssize(report.tokens), std::ssize(gained)};
  for (const SampleResult& result : gained) report.tokens.push_back(result.chosen.token);
  scheduler.retire(chunk, std::span(report.tokens).last(gained.size()));
  if (!gained.empty()) weigh_drafts(chunk, gained.front(), static_cast<int>(gained.size()));
  if (!gained.empty() && choice.request->is_ended_by(report.tokens.back())) {
    update.finish = FinishReason::kStop;
    scheduler.finish(choice);
  } else if (choice.is_finished()) {
    update.finish = FinishReason::kLength;
  }
}

void StepLoop::weigh_drafts(const Chunk& chunk, const SampleResult& run, int gained) {
  if (!policy_) return;
  auto& choice = static_cast<Choice&>(*chunk.sequence);
  EngineStats& counts = counts_of(choice);
  counts.decode_steps += chunk.start >= choice.prompt_length() ? 1 : 0;
  counts.drafts += chunk.drafts > 0 ? 1 : 0;
  counts.draft_tokens += chunk.drafts;
  counts.accepted_tokens += gained - 1;
  for (int index = 0; index < gained - 1; ++index) ++counts.accepted_tokens_by_position[index];
  DraftPolicy::learn(choice.acceptance, chunk.drafts, run.accepted_drafts);
  ask_for_drafts(choice, std::max(scheduler_of(choice).running(), 1), run.matched_tokens);
}

void StepLoop::ask_for_drafts(Choice& choice, int batch, int matched_tokens) {
  if (!policy_ || choice.request->extra_rows > 0) return;
  const int length = std::max(choice.prompt_length(), static_cast<int>(choice.tokens().size()));
  const double share = read_shares_[choice.dp_rank % read_shares_.size()];
  choice.ask_for_drafts(policy_->choose(choice.acceptance, {batch, length, matched_tokens, share}));
}

void StepLoop::fail_unfinished() {
  read_mail();
  errands_.clear();
  std::vector<std::shared_ptr<Sequence>> sequences;
  for (std::size_t dp_rank = 0; dp_rank < schedulers_.size(); ++dp_rank) {
    std::ranges::move(schedulers_[dp_rank].sequences(), std::back_inserter(sequences));
    for (const ChunksByRank& step : steps_) {
      for (const Chunk& chunk : step[dp_rank]) sequences.push_back(chunk.sequence);
    }
  }
  const auto fault = std::make_shared<Fault>(Fault{*inbox_.closing_reason()});
  Report report;
  for (const std::shared_ptr<Sequence>& sequence : sequences) {
    if (sequence->is_finished()) continue;
    scheduler_of(*sequence).finish(*sequence);
    report.updates.push_back({.choice = std::static_pointer_cast<Choice>(sequence),
                              .finish = FinishReason::kError,
                              .fault = fault});
  }
  publish_stats();
  outputs_.post(std::move(report));
}

void StepLoop::publish_stats() {
  const std::lock_guard lock(stats_mutex_);
  stats_ = counts_;
  stats_.front().late_masks = masks_.late_count();
  for (std::size_t dp_rank = 0; dp_rank < schedulers_.size(); ++dp_rank) {
    const Scheduler& scheduler = schedulers_[dp_rank];
    const PagePool& pool = scheduler.cache().pool();
    // Those that are being saved are held too, but for no request.
    const double held_pages = pool.page_count() - pool.available_pages() -
                              std::ssize(scheduler.cache().host().saves().entries());
    EngineStats& stats = stats_[dp_rank];
    stats.running = scheduler.running();
    stats.waiting = scheduler.waiting();
    stats.kv_cache_usage = std::max(held_pages, 0.0) / pool.page_count();
    stats.preemptions = scheduler.preemptions();
    stats.encoded_image_tokens = scheduler.tower().encoded_tokens();
    stats.queried_tokens = scheduler.hits().queried;
    stats.device_hit_tokens = scheduler.hits().on_device;
    stats.host_hit_tokens = scheduler.hits().on_host;
    scheduler.list_loras(stats.running_loras, stats.waiting_loras);
    if (executor_.host_pages() > 0) add_host_stats(dp_rank);
    ended_[dp_rank] = arrived_[dp_rank] - scheduler.running() - scheduler.waiting();
  }
}

void StepLoop::add_host_stats(std::size_t dp_rank) {
  const CacheManager& cache = schedulers_[dp_rank].cache();
  const PagePool& pool = cache.host().pages().pool();
  const double all_pages = pool.capacity();
  EngineStats& stats = stats_[dp_rank];
  stats.host_cache_pinned = pool.page_count() / all_pages;
  stats.host_cache_resident = (pool.page_count() - pool.free_pages()) / all_pages;
  stats.host_cache_usage = (pool.page_count() - pool.available_pages()) / all_pages;
  const HostProgress& progress = host_progress_[dp_rank];
  const std::int64_t bytes =
      static_cast<std::int64_t>(cache.spec().page_bytes()) * settings_.layout.tp_size;
  stats.saved.bytes = progress.pages.saved * bytes;
  stats.saved.seconds = progress.save_seconds;
  stats.loaded.bytes = progress.pages.loaded * bytes;
  stats.loaded.seconds = progress.load_seconds;
}

Scheduler& StepLoop::scheduler_of(const Sequence& sequence) {
  return schedulers_[static_cast<const Choice&>(sequence).dp_rank % schedulers_.size()];
}

}  // namespace sailfin
