#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

/// By default a log-probability of the model itself: before penalties, biases and temperature. See
/// EngineOptions::logprobs_mode.
struct Logprob {
  TokenId token = 0;
  float logprob = 0;
  /// The token's bytes, which may be part of a character. Empty without a tokenizer.
  std::string bytes;
};

struct TokenLogprobs {
  Logprob chosen;
  /// The likeliest tokens at this position, or those of `logprob_token_ids`. The best is first.
  std::vector<Logprob> top;
};

enum class FinishReason { kNone, kStop, kLength, kError };

/// What one choice has gained since its previous Output.
struct Output {
  /// The request's place in the call to Engine::submit, and the choice's in the request.
  int request = 0;
  int choice = 0;

  std::vector<TokenId> tokens;
  /// Whole UTF-8 characters. Text that may begin a stop string is held back until that is known.
  std::string text;
  /// One for each of `tokens`, if asked for.
  std::vector<TokenLogprobs> logprobs;
  /// In a choice's first Output, if asked for: one for each prompt token but the first.
  std::vector<TokenLogprobs> prompt_logprobs;
  /// How many tokens of the prompt came from the prefix cache.
  int cached_tokens = 0;

  /// Anything but kNone makes this the choice's last Output.
  FinishReason finish_reason = FinishReason::kNone;
  /// With kStop: the entry of `stop` or `stop_token_ids` that matched; neither for end of text.
  std::optional<std::string> stop_string;
  std::optional<TokenId> stop_token;
  /// With kError: what went wrong.
  std::string error;
  /// When the choice first left the queue. The clock's epoch if it never did.
  std::chrono::steady_clock::time_point scheduled_at;
  /// With kError: the field at fault if the request itself is the cause, and so would fail again.
  std::optional<std::string> error_field;
  /// How often the choice has lost its KV cache so far.
  int preemptions = 0;
  /// When the engine gave this Output.
  std::chrono::steady_clock::time_point made_at;
  /// The DP rank that serves the request.
  int dp_rank = 0;
};

}  // namespace sailfin
