#include "server/metrics/metrics.h"

#include <fmt/format.h>
#include <prometheus/gauge.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>
#include <utility>

#include "server/metrics/tokens_per_step.h"

namespace sailfin {
namespace {

template <typename Builder>
auto& family(Builder builder, prometheus::Registry& registry, const char* name, const char* help) {
  return builder.Name(std::string("vllm:") + name).Help(help).Register(registry);
}

prometheus::Labels joined(prometheus::Labels labels, prometheus::Labels more) {
  labels.merge(more);
  return labels;
}

void add_step_sizes(const EngineStats& stats, const prometheus::Labels& labels,
                    prometheus::Registry& registry) {
  const prometheus::Histogram::BucketBoundaries bounds = {1,   8,    16,   32,   64,   128,  256,
                                                          512, 1024, 2048, 4096, 8192, 16384};
  std::vector<double> counts(bounds.size() + 1);
  for (std::size_t bucket = 0; bucket < stats.steps_by_tokens.size(); ++bucket) {
    const auto bound = std::ranges::lower_bound(bounds, std::ldexp(1.0, static_cast<int>(bucket)));
    counts[bound - bounds.begin()] += stats.steps_by_tokens[bucket];
  }
  family(prometheus::BuildHistogram(), registry, "iteration_tokens_total", "The tokens of a step.")
      .Add(labels, bounds)
      .ObserveMultiple(counts, stats.step_tokens);
}

void add_engine_stats(const EngineStats& stats, const EngineInfo& info,
                      const prometheus::Labels& labels, prometheus::Registry& now) {
  const auto gauge = [&](const char* name, const char* help, double value,
                         prometheus::Labels more = {}) {
    family(prometheus::BuildGauge(), now, name, help)
        .Add(joined(labels, std::move(more)))
        .Set(value);
  };
  const auto total = [&](const char* name, const char* help, double value,
                         prometheus::Labels more = {}) {
    family(prometheus::BuildCounter(), now, name, help)
        .Add(joined(labels, std::move(more)))
        .Increment(value);
  };
  gauge("num_requests_running", "Requests in the batch.", stats.running);
  gauge("num_requests_waiting", "Requests in the queue.", stats.waiting);
  gauge("num_requests_waiting_by_reason", "They only ever wait for room.", stats.waiting,
        {{"reason", "capacity"}});
  gauge("kv_cache_usage_perc", "The share of the KV cache in use.", stats.kv_cache_usage);
  gauge("gpu_cache_usage_perc", "The older name of kv_cache_usage_perc.", stats.kv_cache_usage);
  const auto for_sglang = [&](const char* name, const char* help, double value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(now).Add(labels).Set(value);
  };
  for_sglang("sglang:num_running_reqs", "Requests in the batch.", stats.running);
  for_sglang("sglang:num_queue_reqs", "Requests in the queue.", stats.waiting);
  for_sglang("sglang:token_usage", "The share of the KV cache in use.", stats.kv_cache_usage);
  gauge("cache_config_info", "The size of the KV cache.", 1,
        {{"block_size", std::to_string(info.block_size)},
         {"num_gpu_blocks", std::to_string(info.kv_cache_tokens / info.block_size)},
         {"kv_cache_size_tokens", std::to_string(info.kv_cache_tokens)},
         {"kv_cache_max_concurrency",
          std::to_string(static_cast<double>(info.kv_cache_tokens) / info.max_model_len)}});
  add_step_sizes(stats, labels, now);
  total("num_preemptions_total", "Requests that lost their cache.", stats.preemptions);
  total("prefix_cache_queries_total", "Tokens of admitted prompts.", stats.queried_tokens);
  total("prefix_cache_hits_total", "Those that the device held.", stats.device_hit_tokens);
  for (const auto& [source, tokens] :
       {std::pair("device", stats.device_hit_tokens), std::pair("host", stats.host_hit_tokens)}) {
    total("prompt_tokens_cached_by_source_total", "Hits by their tier.", tokens,
          {{"source", source}});
  }
  if (info.host_cache_tokens > 0) {
    total("external_prefix_cache_queries_total", "Tokens of prompts that the device lacked.",
          stats.queried_tokens - stats.device_hit_tokens);
    total("external_prefix_cache_hits_total", "Those that the host held.", stats.host_hit_tokens);
    total("kv_offload_store_bytes_total", "Bytes copied to the host.", stats.saved.bytes);
    total("kv_offload_store_time_total", "Seconds that this took.", stats.saved.seconds);
    total("kv_offload_load_bytes_total", "Bytes copied from the host.", stats.loaded.bytes);
    total("kv_offload_load_time_total", "Seconds that this took.", stats.loaded.seconds);
    gauge("kv_offload_cpu_cache_usage_perc", "The share of the host tier that copies are using.",
          stats.host_cache_usage);
    gauge("kv_offload_cpu_cache_resident_perc", "The share of the host tier that has content.",
          stats.host_cache_resident);
  }
  if (speculates(info)) {
    total("spec_decode_num_steps_total", "Decode steps of a request.", stats.decode_steps);
    total("spec_decode_num_drafts_total", "Those that verified drafts.", stats.drafts);
    total("spec_decode_num_draft_tokens_total", "Tokens drafted.", stats.draft_tokens);
    total("spec_decode_num_verified_tokens_total", "Drafts verified.", stats.draft_tokens);
    total("spec_decode_num_accepted_tokens_total", "Drafts accepted.", stats.accepted_tokens);
    std::vector<std::int64_t> accepted = stats.accepted_tokens_by_position;
    accepted.resize(info.num_speculative_tokens);
    for (std::size_t position = 0; position < accepted.size(); ++position) {
      total("spec_decode_num_accepted_tokens_per_pos_total", "Drafts accepted at a position.",
            accepted[position], {{"position", std::to_string(position)}});
    }
  }
}

/// Of the whole server. Gateways take the series that has the latest time.
void add_lora_info(const EngineStats& stats, const EngineInfo& info, prometheus::Registry& now) {
  const auto listed = [](const std::vector<std::string>& names) {
    return fmt::to_string(fmt::join(std::set(names.begin(), names.end()), ","));
  };
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  family(prometheus::BuildGauge(), now, "lora_requests_info", "The adapters that requests have.")
      .Add({{"max_lora", std::to_string(info.max_loras)},
            {"running_lora_adapters", listed(stats.running_loras)},
            {"waiting_lora_adapters", listed(stats.waiting_loras)}})
      .Set(time.count());
}

}  // namespace

Metrics::Metrics(const std::string& model, int dp_ranks, int max_model_len)
    : labels_{{"model_name", model}} {
  for (int dp_rank = 0; dp_rank < dp_ranks; ++dp_rank) {
    ranks_.emplace_back(registry_, joined(labels_, {{"engine", std::to_string(dp_rank)}}),
                        max_model_len);
  }
  refusals("queue_full");
}

std::string Metrics::page(const Engine& engine) const {
  const EngineStats stats = engine.stats();
  prometheus::Registry now;
  for (std::size_t dp_rank = 0; dp_rank < ranks_.size(); ++dp_rank) {
    add_engine_stats(stats.by_dp_rank.empty() ? stats : stats.by_dp_rank.at(dp_rank), engine.info(),
                     ranks_[dp_rank].labels(), now);
  }
  if (engine.info().max_loras > 0) add_lora_info(stats, engine.info(), now);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(now.Collect()) + serializer.Serialize(registry_.Collect());
}

prometheus::Counter& Metrics::counter(const char* name, const char* help, prometheus::Labels more) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(
      joined(labels_, std::move(more)));
}

/// vLLM's series has an `engine`, though no DP rank has been chosen by then.
prometheus::Counter& Metrics::refusals(const std::string& reason) {
  return counter("vllm:admission_rejections_total", "Requests that the server was too busy for.",
                 {{"engine", "0"}, {"reason", reason}});
}

RankMetrics::RankMetrics(prometheus::Registry& registry, prometheus::Labels labels,
                         int max_model_len)
    : registry_(registry), labels_(std::move(labels)), max_model_len_(max_model_len) {}

prometheus::Counter& RankMetrics::counter(const char* name, const char* help,
                                          prometheus::Labels more) {
  return family(prometheus::BuildCounter(), registry_, name, help)
      .Add(joined(labels_, std::move(more)));
}

prometheus::Counter& RankMetrics::ending(const char* reason) {
  return counter("request_success_total", "Requests that have ended.",
                 {{"finished_reason", reason}});
}

prometheus::Histogram& RankMetrics::histogram(
    const char* name, const char* help, const prometheus::Histogram::BucketBoundaries& bounds) {
  return family(prometheus::BuildHistogram(), registry_, name, help).Add(labels_, bounds);
}

prometheus::Histogram& RankMetrics::gaps(const char* name, const char* help) {
  return histogram(name, help,
                   {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5,
                    10, 20, 40, 80});
}

prometheus::Histogram& RankMetrics::times(const char* name, const char* help) {
  return histogram(name, help, {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                                30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680});
}

prometheus::Histogram& RankMetrics::lengths(const char* name, const char* help) {
  prometheus::Histogram::BucketBoundaries tokens;
  for (std::int64_t decade = 1; decade <= max_model_len_; decade *= 10) {
    for (const std::int64_t bound : {decade, 2 * decade, 5 * decade}) {
      if (bound <= max_model_len_) tokens.push_back(static_cast<double>(bound));
    }
  }
  return histogram(name, help, tokens);
}

}  // namespace sailfin
