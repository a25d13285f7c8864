#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/request/accepted_request.h"
#include "ops/sampling.h"
#include "sailfin/output.h"
#include "text/tokenizer/stream_decoder.h"

namespace sailfin {

/// Turns one choice's tokens and scores into Outputs: text, stop strings and log-probabilities.
class OutputBuilder {
 public:
  /// Both must outlive the builder. Without a tokenizer there is no text.
  OutputBuilder(const AcceptedRequest& request, const Tokenizer* tokenizer);

  // `alternatives` begins with those of each score in turn.

  /// Keeps them for the first Output.
  void add_prompt_scores(std::span<const SampleResult> scores,
                         std::span<const ScoredToken> alternatives);

  /// `scores` is empty unless the request wants log-probabilities. Then each token's is followed by
  /// those of `logprob_token_ids`. A stop string may finish an Output that `finish` does not, and
  /// the tokens after it are dropped.
  Output build(std::span<const TokenId> tokens, std::span<const SampleResult> scores,
               std::span<const ScoredToken> alternatives, FinishReason finish);

 private:
  TokenLogprobs logprobs_of(const SampleResult& score,
                            std::span<const ScoredToken> alternatives) const;
  TokenLogprobs logprobs_of_generated(std::span<const SampleResult> scores,
                                      std::span<const ScoredToken> alternatives) const;
  /// Adds to `output`, which has the finish reason that holds after this token.
  void add_text(std::optional<TokenId> token, Output& output);

  const AcceptedRequest& request_;
  const Tokenizer* tokenizer_;
  std::optional<StreamDecoder> decoder_;
  std::optional<StopStrings> stop_strings_;
  std::vector<TokenLogprobs> prompt_logprobs_;
  int generated_ = 0;
};

}  // namespace sailfin
