#include "server/metrics/load_log.h"

#include <stop_token>

#include "core/log.h"
#include "core/worker_thread.h"
#include "server/metrics/tokens_per_step.h"

namespace sailfin {
namespace {

struct Tally {
  double prompt_tokens = 0;
  double cached_tokens = 0;
  double generated_tokens = 0;
  EngineStats stats;
};

Tally tally_of(const Engine& engine, const Metrics& metrics) {
  Tally tally = {.stats = engine.stats()};
  for (const RankMetrics& rank : metrics.ranks()) {
    tally.prompt_tokens += rank.prompt_tokens.Value();
    tally.cached_tokens += rank.cached_tokens.Value();
    tally.generated_tokens += rank.generated_tokens.Value();
  }
  return tally;
}

void log_load(const Tally& before, const Tally& after, const EngineInfo& info, double seconds) {
  const EngineStats& stats = after.stats;
  const double prompt_tokens = after.prompt_tokens - before.prompt_tokens;
  const double generated_tokens = after.generated_tokens - before.generated_tokens;
  if (prompt_tokens + generated_tokens + stats.running + stats.waiting == 0) return;
  const double cached_tokens = after.cached_tokens - before.cached_tokens;
  const std::optional<double> step_tokens = tokens_per_step(stats, before.stats);
  log_info(
      "{:.1f} prompt tokens/s ({:.0f}% cached), {:.1f} generated tokens/s, {} running, {} waiting, "
      "{:.1f}% of the KV cache in use{}",
      prompt_tokens / seconds, prompt_tokens > 0 ? 100 * cached_tokens / prompt_tokens : 0,
      generated_tokens / seconds, stats.running, stats.waiting, 100 * stats.kv_cache_usage,
      speculates(info) && step_tokens ? fmt::format(", {:.2f} tokens a step", *step_tokens) : "");
}

}  // namespace

std::jthread start_load_log(const Engine& engine, const Metrics& metrics,
                            std::chrono::duration<double> period) {
  return std::jthread([&engine, &metrics, period](const std::stop_token& stop) {
    Tally before = tally_of(engine, metrics);
    while (sleep_unless_stopped(stop, period)) {
      const Tally after = tally_of(engine, metrics);
      log_load(before, after, engine.info(), period.count());
      before = after;
    }
  });
}

}  // namespace sailfin
