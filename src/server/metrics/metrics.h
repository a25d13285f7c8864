#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <deque>
#include <string>

#include "sailfin/engine.h"

namespace sailfin {

/// What one DP rank has served, under vLLM's names and with its bounds. As there, each choice
/// counts as a request.
class RankMetrics {
  prometheus::Registry& registry_;
  prometheus::Labels labels_;
  int max_model_len_;

 public:
  RankMetrics(prometheus::Registry& registry, prometheus::Labels labels, int max_model_len);

  const prometheus::Labels& labels() const { return labels_; }

  prometheus::Counter& prompt_tokens = counter("prompt_tokens_total", "Tokens of prompts.");
  prometheus::Counter& generated_tokens = counter("generation_tokens_total", "Tokens of replies.");
  prometheus::Counter& cached_tokens =
      counter("prompt_tokens_cached_total", "Tokens of prompts that either tier held.");
  prometheus::Counter& stopped = ending("stop");
  prometheus::Counter& reached_length = ending("length");
  prometheus::Counter& aborted = ending("abort");
  prometheus::Counter& failed = ending("error");

  prometheus::Histogram& first_token =
      histogram("time_to_first_token_seconds", "From arrival to the first token.",
                {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
                 1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560});
  prometheus::Histogram& between_tokens =
      gaps("inter_token_latency_seconds", "Each gap between tokens.");
  prometheus::Histogram& token_time =
      gaps("request_time_per_output_token_seconds", "A request's mean gap.");
  prometheus::Histogram& queue_time =
      times("request_queue_time_seconds", "From entering the queue to first leaving it.");
  prometheus::Histogram& prefill_time =
      times("request_prefill_time_seconds", "From leaving the queue to the first token.");
  prometheus::Histogram& inference_time =
      times("request_inference_time_seconds", "From leaving the queue to the last token.");
  prometheus::Histogram& decode_time =
      times("request_decode_time_seconds", "From the first token to the last.");
  prometheus::Histogram& latency =
      times("e2e_request_latency_seconds", "From arrival to the last token.");
  prometheus::Histogram& prompt_length =
      lengths("request_prompt_tokens", "The length of a prompt.");
  prometheus::Histogram& reply_length =
      lengths("request_generation_tokens", "The length of a reply.");
  prometheus::Histogram& longest_reply =
      lengths("request_max_num_generation_tokens", "The length of a prompt's longest reply.");
  prometheus::Histogram& choices =
      histogram("request_params_n", "The choices asked for a prompt.", {1, 2, 5, 10, 20});
  prometheus::Histogram& max_tokens =
      lengths("request_params_max_tokens", "The limit on a reply, where there is one.");
  prometheus::Histogram& preemptions = histogram(
      "request_num_preemptions", "How often a request lost its cache.", {1, 2, 3, 4, 5, 10, 20});

 private:
  prometheus::Counter& counter(const char* name, const char* help, prometheus::Labels more = {});
  prometheus::Counter& ending(const char* reason);
  prometheus::Histogram& histogram(const char* name, const char* help,
                                   const prometheus::Histogram::BucketBoundaries& bounds);
  prometheus::Histogram& gaps(const char* name, const char* help);
  prometheus::Histogram& times(const char* name, const char* help);
  prometheus::Histogram& lengths(const char* name, const char* help);
};

/// What the server has served. Any thread may use it.
class Metrics {
 public:
  explicit Metrics(const std::string& model, int dp_ranks = 1, int max_model_len = 1);

  /// The body of /metrics.
  std::string page(const Engine& engine) const;

  const RankMetrics& of(int dp_rank) const { return ranks_.at(dp_rank); }
  const std::deque<RankMetrics>& ranks() const { return ranks_; }
  /// A series of the whole server, which is made on first use. `name` has its prefix.
  prometheus::Counter& counter(const char* name, const char* help, prometheus::Labels more);
  prometheus::Counter& refusals(const std::string& reason);

 private:
  prometheus::Registry registry_;
  prometheus::Labels labels_;
  std::deque<RankMetrics> ranks_;
};

}  // namespace sailfin
