#include "engine/pooling/pooling_engine.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/pooling/job_reader.h"
#include "engine/pooling/pooling_runner.h"
#include "engine/step_loop.h"

namespace sailfin {
namespace {

constexpr const char* kStopped = "the engine has been stopped";

/// A GPU loads kernels when they are first launched, which no request should wait for.
void warm_up(PoolingRunner& runner, const PoolingPlan& plan) {
  const int sequences = plan.model.limits.sequences;
  for (const int length : {1, 32, 512}) {
    const int tokens = std::min({length, plan.model.max_length, plan.step_rows});
    for (const int count : {1, std::min(plan.step_rows / tokens, sequences)}) {
      const PoolingJob job = {
          .texts = std::vector<PoolingText>(count, {std::vector<TokenId>(tokens)}), .width = 1};
      const JobPart part = {std::make_shared<QueuedJob>(QueuedJob{job}), 0, job.texts.size()};
      runner.launch({&part, 1});
      runner.collect({&part, 1});
    }
  }
}

}  // namespace

PoolingEngine::PoolingEngine(const EngineOptions& options, HostResources resources)
    : devices_(std::move(resources.devices)), source_(options, resources.folder) {
  const auto start = Clock::now();
  plan_ = plan_pooling(source_, plan_devices(devices_));
  if (plan_.shortage) throw Error(*plan_.shortage);
  try {
    for (const PlacedDevice& placed : devices_) {
      Replica& replica = replicas_.emplace_back();
      replica.thread = std::jthread(&PoolingEngine::run_replica, this, std::ref(replica),
                                    std::ref(*placed.device));
    }
    for (Replica& replica : replicas_) replica.is_loaded.get();
  } catch (...) {
    queue_->close(kStopped);
    throw;
  }
  const ModelSpec& model = source_.spec.model;
  const auto weight_bytes = static_cast<std::int64_t>(plan_.footprint.weight_bytes);
  info_ = {.device = devices_.front().device->description(),
           .dtype = std::string(name_of(plan_.model.type)),
           .vocab_size = model.vocab_size,
           .max_model_len = source_.max_length,
           .max_num_seqs = plan_.model.limits.sequences,
           .max_num_batched_tokens = plan_.step_rows,
           .block_size = 1,
           .has_tokenizer = text().tokenizer() != nullptr,
           .ranks = std::vector<RankInfo>(devices_.size(), {weight_bytes}),
           .tokenizer_config = text().config(),
           .task = source_.spec.scores() ? Task::kScore : Task::kEmbed};
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  log_info("Loaded {} in {} on {} in {:.2f} s", model.architecture, info_.dtype, info_.device,
           elapsed.count());
  log_info("It gives {}, for texts of up to {} tokens", source_.description(), info_.max_model_len);
  if (!info_.has_tokenizer) log_warning("There is no tokenizer.json, so only token ids are served");
}

PoolingEngine::~PoolingEngine() { queue_->close(kStopped); }

std::unique_ptr<Submission> PoolingEngine::pool(const PoolingRequest& request,
                                                std::function<void(PoolingResult)> on_result) {
  if (!on_result) fail("Engine::pool needs a callback for the result");
  return queue_->add(read_job(request, source_), std::move(on_result));
}

EngineStats PoolingEngine::stats() const {
  EngineStats stats = queue_->stats();
  for (const Replica& replica : replicas_) stats.requests_by_rank.push_back(replica.texts);
  return stats;
}

/// Whoever asks is the watchdog.
std::optional<std::string> PoolingEngine::failure() const {
  const double patience = source_.options.watchdog_timeout;
  const auto oldest = Clock::now() - std::chrono::duration_cast<Clock::duration>(
                                         std::chrono::duration<double>(patience));
  if (std::ranges::any_of(
          replicas_, [&](const Replica& replica) { return replica.busy_since.load() < oldest; })) {
    queue_->close(failure_message(
        fmt::format("a step has not ended after {} s (--watchdog-timeout)", patience)));
  }
  return queue_->closing_reason();
}

void PoolingEngine::run_replica(Replica& replica, Device& device) {
  const bool is_asynchronous = device.planner().is_asynchronous();
  std::optional<PoolingRunner> runner;
  try {
    device.attach_thread();
    runner.emplace(device, source_, plan_.model);
    if (is_asynchronous) warm_up(*runner, plan_);
  } catch (...) {
    return replica.loaded.set_exception(std::current_exception());
  }
  replica.loaded.set_value();
  try {
    serve(replica, *runner, is_asynchronous ? PoolingRunner::kMostSteps : 1);
  } catch (const std::exception& error) {
    queue_->close(failure_message(error.what()));
  }
}

void PoolingEngine::serve(Replica& replica, PoolingRunner& runner, std::size_t most_steps) {
  const StepLimits limits = {.rows = plan_.step_rows, .sequences = plan_.model.limits.sequences};
  std::deque<std::vector<JobPart>> in_flight;
  while (true) {
    replica.busy_since = Clock::time_point::max();
    std::vector<JobPart> parts = queue_->take(limits, /*waits=*/in_flight.empty());
    if (parts.empty() && in_flight.empty()) return;
    replica.busy_since = Clock::now();
    if (!parts.empty()) {
      for (const JobPart& part : parts) replica.texts += static_cast<std::int64_t>(part.count);
      runner.launch(in_flight.emplace_back(std::move(parts)));
      if (in_flight.size() < most_steps) continue;
    }
    runner.collect(in_flight.front());
    queue_->retire(in_flight.front());
    in_flight.pop_front();
  }
}

}  // namespace sailfin
