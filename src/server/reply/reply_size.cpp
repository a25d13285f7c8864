#include "server/reply/reply_size.h"

#include <algorithm>
#include <cstdint>

#include "core/error.h"
#include "engine/config/alternatives.h"

namespace sailfin {
namespace {

/// Enough to score a million tokens with 20 alternatives each.
constexpr std::int64_t kMaxEntries = 1 << 25;

std::size_t bytes_of(std::span<const TokenLogprobs> positions) {
  std::size_t bytes = positions.size_bytes();
  for (const TokenLogprobs& position : positions) {
    bytes += position.chosen.bytes.size();
    for (const Logprob& entry : position.top) bytes += sizeof(Logprob) + entry.bytes.size();
  }
  return bytes;
}

/// A count out of range is the Engine's to refuse.
std::int64_t listed_for(std::optional<std::int64_t> asked, const EngineInfo& engine) {
  const std::int64_t count = count_alternatives(asked.value_or(0), engine.vocab_size);
  return count >= 0 && count <= engine.max_logprobs ? count : 0;
}

/// Few alternatives come no faster than they are written, so the limits on a reply's memory act in
/// time. Many do not.
void check_generated_entries(std::span<const Request> requests, std::int64_t choices,
                             const EngineInfo& engine) {
  const std::int64_t alternatives = listed_for(requests.front().sampling.logprobs, engine);
  if (alternatives <= kFreeAlternatives) return;
  std::int64_t tokens = 0;
  for (const Request& request : requests) {
    const std::int64_t room = engine.max_model_len - std::ssize(request.prompt);
    tokens += std::max<std::int64_t>(std::min(request.sampling.max_tokens.value_or(room), room), 0);
  }
  if (tokens <= kMaxEntries / choices / alternatives) return;
  reject("logprobs",
         "logprobs would list {} alternatives for up to {} tokens, {} times, but a reply may have "
         "at most {} such entries; ask for fewer tokens or alternatives",
         alternatives, tokens, choices, kMaxEntries);
}

}  // namespace

void check_reply_size(std::span<const Request> requests, bool repeats_prompts,
                      const EngineInfo& engine) {
  const SamplingParams& params = requests.front().sampling;
  const std::int64_t choices = std::max<std::int64_t>(params.n, 1);
  check_generated_entries(requests, choices, engine);
  if (!repeats_prompts && !params.prompt_logprobs) return;
  std::int64_t tokens = 0;
  for (const Request& request : requests) tokens += std::ssize(request.prompt);
  const std::int64_t alternatives = listed_for(params.prompt_logprobs, engine);
  if (tokens * (1 + alternatives) <= kMaxEntries / choices) return;
  reject(choices > 1 ? "n" : "prompt",
         "the reply would list {} tokens of prompts, with {} alternatives each, {} times, but may "
         "have at most {} such entries; split the request",
         tokens, alternatives, choices, kMaxEntries);
}

void check_echo_size(std::size_t echo_bytes, std::int64_t n) {
  constexpr std::size_t kMostBytes = kMaxReplyMemory / kReplyCopies;
  if (echo_bytes <= kMostBytes / std::max<std::int64_t>(n, 1)) return;
  reject("n",
         "the reply would echo {} bytes {} times, but may have at most {} MiB; split the request, "
         "or stream it",
         echo_bytes, n, kMostBytes >> 20);
}

void count_decoded_bytes(const std::string& field, std::span<const TokenId> tokens,
                         const Engine& engine, std::size_t& bytes) {
  constexpr std::size_t kMostMiB = 256;
  for (const TokenId token : tokens) bytes += engine.token_bytes(token).size();
  if (bytes <= kMostMiB << 20) return;
  reject(field, "the ids in {} make more than {} MiB of text; split the request", field, kMostMiB);
}

void check_request_id(const std::string& field, std::string_view id) {
  constexpr std::size_t kMostBytes = 256;
  if (id.size() > kMostBytes) reject(field, "a request's id may have at most {} bytes", kMostBytes);
}

std::size_t content_bytes(const Output& output) {
  return output.tokens.size() * sizeof(TokenId) + output.text.size() + bytes_of(output.logprobs) +
         bytes_of(output.prompt_logprobs);
}

}  // namespace sailfin
