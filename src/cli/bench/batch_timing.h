#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "cli/bench/load.h"
#include "sailfin/engine.h"

namespace sailfin::bench {

struct BatchShape {
  int batch_size = 0;
  int input_len = 0;
  int output_len = 0;
};

/// In seconds.
struct BatchTiming {
  double prefill = 0;
  /// Unset for replies of one token, which the prefill gives.
  std::optional<double> median_decode;
  double total = 0;
  /// The input and output tokens that `total` covers.
  std::int64_t total_tokens = 0;
  /// The part of `total` that EngineStats::host_wait_seconds counts.
  double host_wait = 0;
  /// What a decode step gave a request on average, if the Engine speculates.
  std::optional<double> tokens_per_step;
};

/// The length of each request's reply, if a step holds `step_tokens`, which is at least the batch.
/// Where the prompts take several steps, early requests decode while the later ones wait. They get
/// that many more tokens, so that the batch stays whole until the last request ends.
std::vector<std::int64_t> reply_lengths(const BatchShape& shape, int step_tokens);

/// The gaps between the last request's Outputs, in seconds, while every request was decoding.
std::vector<double> whole_batch_steps(std::span<const RequestRecord> records);

/// Warms up, then times greedy batches of random prompts: one that only prefills, and one that runs
/// to its end. Throws Error if the Engine fails, or has to preempt a request.
BatchTiming time_batch(Engine& engine, const BatchShape& shape, std::mt19937_64& random);

}  // namespace sailfin::bench
