#include "server/reply_size.h"

#include <algorithm>
#include <cstdint>

#include "core/error.h"
#include "ops/sampling.h"

namespace sailfin {
namespace {

/// Enough to score a million tokens with 20 alternatives each.
constexpr std::int64_t kMaxPromptEntries = 1 << 25;

std::size_t bytes_of(std::span<const TokenLogprobs> positions) {
  std::size_t bytes = positions.size_bytes();
  for (const TokenLogprobs& position : positions) bytes += position.top.size() * sizeof(Logprob);
  return bytes;
}

}  // namespace

void check_reply_size(std::span<const Request> requests, bool repeats_prompts) {
  const SamplingParams& params = requests.front().sampling;
  if (!repeats_prompts && !params.prompt_logprobs) return;
  std::int64_t tokens = 0;
  for (const Request& request : requests) tokens += std::ssize(request.prompt);
  // Values out of range are the Engine's to refuse.
  const std::int64_t choices = std::max<std::int64_t>(params.n, 1);
  const auto alternatives =
      std::clamp<std::int64_t>(params.prompt_logprobs.value_or(0), 0, kMaxTopLogprobs);
  if (tokens * (1 + alternatives) <= kMaxPromptEntries / choices) return;
  reject(choices > 1 ? "n" : "prompt",
         "the reply would list {} tokens of prompts, with {} alternatives each, {} times, but may "
         "have at most {} such entries; split the request",
         tokens, alternatives, choices, kMaxPromptEntries);
}

std::size_t content_bytes(const Output& output) {
  return output.tokens.size() * sizeof(TokenId) + output.text.size() + bytes_of(output.logprobs) +
         bytes_of(output.prompt_logprobs);
}

}  // namespace sailfin
