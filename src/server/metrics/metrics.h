#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <string>

#include "sailfin/engine.h"

namespace sailfin {

/// What the server has served, under vLLM's names. As there, each choice counts as a request.
/// Any thread may use it.
class Metrics {
  prometheus::Registry registry_;
  prometheus::Labels labels_;

 public:
  explicit Metrics(const std::string& model);

  /// The body of /metrics.
  std::string page(const Engine& engine) const;

  prometheus::Counter& prompt_tokens = counter("prompt_tokens_total", "Tokens of prompts.");
  prometheus::Counter& generated_tokens = counter("generation_tokens_total", "Tokens of replies.");
  prometheus::Counter& cached_tokens =
      counter("prompt_tokens_cached_total", "Tokens of prompts that either tier held.");
  prometheus::Counter& stopped = ending("stop");
  prometheus::Counter& reached_length = ending("length");
  prometheus::Counter& aborted = ending("abort");
  prometheus::Counter& failed = ending("error");
  prometheus::Counter& turned_away =
      counter("admission_rejections_total", "Requests that found the queue full.",
              {{"reason", "queue_full"}});

  prometheus::Histogram& first_token =
      times("time_to_first_token_seconds", "From arrival to the first token.");
  prometheus::Histogram& between_tokens =
      times("inter_token_latency_seconds", "Each gap between tokens.");
  prometheus::Histogram& token_time =
      times("request_time_per_output_token_seconds", "A request's mean gap.");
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
  prometheus::Histogram& choices = lengths("request_params_n", "The choices asked for a prompt.");
  prometheus::Histogram& max_tokens =
      lengths("request_params_max_tokens", "The limit on a reply, where there is one.");
  prometheus::Histogram& preemptions = histogram(
      "request_num_preemptions", "How often a request lost its cache.", {0, 1, 2, 5, 10, 20, 50});

 private:
  prometheus::Counter& counter(const char* name, const char* help, prometheus::Labels more = {});
  prometheus::Counter& ending(const char* reason);
  prometheus::Histogram& histogram(const char* name, const char* help,
                                   const prometheus::Histogram::BucketBoundaries& bounds);
  prometheus::Histogram& times(const char* name, const char* help);
  prometheus::Histogram& lengths(const char* name, const char* help);
};

}  // namespace sailfin
