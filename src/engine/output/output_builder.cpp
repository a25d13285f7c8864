#include "engine/output/output_builder.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

namespace sailfin {

OutputBuilder::OutputBuilder(const AcceptedRequest& request, const Tokenizer* tokenizer)
    : request_(request), tokenizer_(tokenizer), stop_strings_(request.stop_strings) {
  if (tokenizer != nullptr) {
    decoder_.emplace(*tokenizer, request.prompt, request.skips_special_tokens);
  }
}

void OutputBuilder::add_prompt_scores(std::span<const SampleResult> scores,
                                      std::span<const ScoredToken> alternatives) {
  const std::size_t listed = request_.alternatives_of(1, 0);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    prompt_logprobs_.push_back(logprobs_of(scores[i], alternatives.subspan(i * listed, listed)));
  }
}

Output OutputBuilder::build(std::span<const TokenId> tokens, std::span<const SampleResult> scores,
                            std::span<const ScoredToken> alternatives, FinishReason finish) {
  Output output{.prompt_logprobs = std::exchange(prompt_logprobs_, {})};
  if (tokens.empty()) {
    output.finish_reason = finish;
    if (decoder_) add_text(std::nullopt, output);
  }
  for (std::size_t i = 0; i < tokens.size() && output.finish_reason == FinishReason::kNone; ++i) {
    const TokenId token = output.tokens.emplace_back(tokens[i]);
    ++generated_;
    if (!scores.empty()) {
      const std::size_t each = scores.size() / tokens.size();
      const std::size_t listed = request_.alternatives_of(0, 1);
      output.logprobs.push_back(logprobs_of_generated(scores.subspan(i * each, each),
                                                      alternatives.subspan(i * listed, listed)));
    }
    if (i + 1 == tokens.size()) output.finish_reason = finish;
    if (output.finish_reason == FinishReason::kStop &&
        !std::ranges::binary_search(request_.eos_tokens, token)) {
      output.stop_token = token;
    }
    if (decoder_) add_text(token, output);
  }
  return output;
}

TokenLogprobs OutputBuilder::logprobs_of(const SampleResult& score,
                                         std::span<const ScoredToken> alternatives) const {
  const auto with_bytes = [this](const ScoredToken& scored) {
    Logprob logprob{.token = scored.token, .logprob = scored.logprob};
    if (tokenizer_ != nullptr) logprob.bytes = tokenizer_->token_bytes(scored.token);
    return logprob;
  };
  TokenLogprobs logprobs{.chosen = with_bytes(score.chosen)};
  std::vector sorted(alternatives.begin(), alternatives.end());
  std::ranges::sort(sorted, is_likelier);
  logprobs.top.reserve(sorted.size());
  for (const ScoredToken& entry : sorted) logprobs.top.push_back(with_bytes(entry));
  return logprobs;
}

TokenLogprobs OutputBuilder::logprobs_of_generated(
    std::span<const SampleResult> scores, std::span<const ScoredToken> alternatives) const {
  TokenLogprobs logprobs = logprobs_of(scores.front(), alternatives);
  if (scores.size() == 1) return logprobs;
  logprobs.top.push_back(logprobs.chosen);
  for (const SampleResult& named : scores.subspan(1)) {
    if (named.chosen.token == logprobs.chosen.token) continue;
    logprobs.top.push_back(logprobs_of(named, {}).chosen);
  }
  std::ranges::stable_sort(logprobs.top, std::greater(), &Logprob::logprob);
  return logprobs;
}

void OutputBuilder::add_text(std::optional<TokenId> token, Output& output) {
  const bool is_last = output.finish_reason != FinishReason::kNone;
  // A token that ends the reply is left out of the text, as a stop string is.
  const bool is_hidden = output.finish_reason == FinishReason::kStop && !request_.keeps_stop;
  std::string text = token && !is_hidden ? decoder_->push(*token) : std::string();
  if (is_last) text += decoder_->finish();
  if (!stop_strings_) {
    output.text += text;
    return;
  }

  StopMatcher::Result result =
      stop_strings_->push(std::move(text), generated_ > request_.min_tokens, is_last);
  output.text += result.text;
  if (result.stop) {
    output.finish_reason = FinishReason::kStop;
    output.stop_string = std::move(result.stop);
    output.stop_token.reset();
  }
}

}  // namespace sailfin
