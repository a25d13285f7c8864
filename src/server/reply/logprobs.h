#pragma once

#include <cstddef>
#include <span>

#include "core/json.h"
#include "sailfin/output.h"

namespace sailfin {

/// With OpenAI's stand-in for minus infinity, which JSON cannot hold.
float finite_logprob(const Logprob& entry);

// Both routes name a token by its text; as `bytes:\xe9` if that is not whole UTF-8; and as
// `token_id:7` if it has no text or `as_ids` is set.

/// The `logprobs` object of a chat choice.
Json chat_logprobs(std::span<const TokenLogprobs> positions, bool as_ids);

/// vLLM's `prompt_logprobs`: null for the first token, then each position's tokens by id.
Json prompt_logprobs(std::span<const TokenLogprobs> positions, std::size_t alternatives);

/// Builds the `logprobs` objects of one completion choice, whose text offsets run on over chunks.
class CompletionLogprobs {
 public:
  explicit CompletionLogprobs(bool as_ids) : as_ids_(as_ids) {}

  /// `unscored` is null, or the first token of an echoed prompt, which goes before `positions`.
  Json next(const Logprob* unscored, std::span<const TokenLogprobs> positions);

 private:
  bool as_ids_;
  std::size_t text_offset_ = 0;
};

}  // namespace sailfin
