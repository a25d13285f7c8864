#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/output/stop_strings.h"
#include "ops/sampling.h"
#include "sailfin/output.h"
#include "sailfin/request.h"

namespace sailfin {

/// The most tokens that one request may bias or ban. The step buffer is sized from it.
inline constexpr int kMaxBiases = 4096;

struct PackedLora;
struct PromptImages;
struct TokenRules;

using OutputCallback = std::function<void(Output)>;

/// Of a request whose choices are the best beams of a search.
struct BeamSettings {
  double length_penalty = 1;
  /// As in SamplingParams. AcceptedRequest::sampling is that of the search's own steps.
  std::optional<int> logprobs;
};

/// A valid request with its defaults filled in. Its choices share it, and it never changes.
struct AcceptedRequest {
  std::vector<TokenId> prompt;
  /// Null if it has none.
  std::shared_ptr<const PromptImages> images;
  int choices = 1;
  int max_tokens = 0;
  int min_tokens = 0;
  std::optional<std::uint64_t> seed;
  std::int64_t priority = 0;
  /// Its salt and adapter, and how often the prefix cache had been reset when it came.
  std::string cache_scope;
  /// Both are null for the base model.
  std::shared_ptr<const LoraAdapter> lora;
  std::shared_ptr<const PackedLora> packed_lora;
  /// As in Assignment.
  bool is_handed_over = false;

  /// What is the same for every row of every choice.
  SampleRow sampling;
  std::vector<LogitBias> biases;
  /// The same, but they ban every token that would end the reply before `min_tokens`.
  std::vector<LogitBias> early_biases;
  /// Null unless each token needs a mask.
  std::shared_ptr<const TokenRules> rules;
  std::optional<Reasoning> reasoning;
  std::optional<int> prompt_logprobs;
  /// Each is scored by a sample row of its own, after the one that samples.
  std::vector<TokenId> logprob_tokens;
  // As in SchedulingParams. With extra rows, there are no drafts.
  int extra_rows = 0;
  int rows_per_scored = 1;
  std::optional<BeamSettings> beams;

  /// Both sorted. The first is empty under `ignore_eos`.
  std::vector<TokenId> eos_tokens;
  std::vector<TokenId> stop_tokens;
  /// Each choice starts from a copy. Unset if there are no stop strings.
  std::optional<StopStrings> stop_strings;
  bool keeps_stop = false;
  bool skips_special_tokens = true;

  /// The request's place in its submission.
  int index = 0;
  std::shared_ptr<const OutputCallback> on_output;

  bool is_ended_by(TokenId token) const {
    return std::ranges::binary_search(eos_tokens, token) ||
           std::ranges::binary_search(stop_tokens, token);
  }
  /// How many alternatives so many positions list together.
  std::size_t alternatives_of(std::size_t scored, std::size_t sampled) const {
    return scored * prompt_logprobs.value_or(0) + sampled * std::max(sampling.top_logprobs, 0);
  }
};

}  // namespace sailfin
