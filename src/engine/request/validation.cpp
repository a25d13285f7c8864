#include "engine/request/validation.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "engine/config/alternatives.h"

namespace sailfin {
namespace {

constexpr std::int64_t kMaxChoices = 65536;
constexpr double kMaxPenalty = 2;
constexpr double kMaxBias = 100;
/// Below this, dividing by the temperature can overflow, and the draw is greedy anyway.
constexpr double kLowestTemperature = 1e-5;

template <typename T>
T require(const char* field, T value, bool is_valid, std::string_view rule) {
  if (!is_valid) reject(field, "{} must be {}, not {}", field, rule, value);
  return value;
}

template <typename T>
T in_range(const char* field, T value, T lowest, T highest) {
  if (!(value >= lowest && value <= highest)) {
    reject(field, "{} must be from {} to {}, not {}", field, lowest, highest, value);
  }
  return value;
}

/// Further out, a factor changes no draw, but a float would make it zero or a logit infinite.
float to_factor(double value) {
  constexpr double kExtreme = 1e20;
  return static_cast<float>(std::clamp(value, 1 / kExtreme, kExtreme));
}

template <typename T>
T chosen(std::optional<T> requested, std::optional<T> models, T neutral) {
  return requested.value_or(models.value_or(neutral));
}

std::optional<int> read_logprobs(const char* field, std::optional<std::int64_t> count,
                                 const EngineInfo& engine) {
  if (!count) return std::nullopt;
  const std::int64_t alternatives = count_alternatives(*count, engine.vocab_size);
  const int most = std::min(engine.max_logprobs, engine.vocab_size);
  if (alternatives < 0 || alternatives > most) {
    reject(field, "{} must be from 0 to {}, not {}{}", field, most, *count,
           alternatives > most && most < engine.vocab_size ? "; --max-logprobs allows more" : "");
  }
  return alternatives;
}

/// A search goes by the model's own logprobs, so it can honour nothing that changes those.
void refuse_beside_beams(const SamplingParams& params) {
  const std::pair<const char*, bool> fields[] = {
      {"repetition_penalty", params.repetition_penalty.value_or(1) != 1},
      {"presence_penalty", params.presence_penalty.value_or(0) != 0},
      {"frequency_penalty", params.frequency_penalty.value_or(0) != 0},
      {"logit_bias", !params.logit_bias.empty()},
      {"min_tokens", params.min_tokens > 0},
      {"stop", !params.stop.empty()},
      {"structured output or a forced call", params.constraint.has_value()},
      {"allowed_token_ids", !params.allowed_token_ids.empty()},
      {"bad_words", !params.bad_words.empty()},
      {"thinking_token_budget", params.reasoning && params.reasoning->token_budget},
      {"logprobs of the prompt", params.prompt_logprobs.has_value()},
      {"logprob_token_ids", !params.logprob_token_ids.empty()}};
  for (const auto& [name, is_on] : fields) {
    if (is_on) reject("use_beam_search", "use_beam_search cannot go with {}; leave one out", name);
  }
}

void accept_beams(const SamplingParams& params, const EngineInfo& engine,
                  AcceptedRequest& request) {
  constexpr double kMaxLengthPenalty = 20;
  refuse_beside_beams(params);
  if (engine.logprobs_mode.ends_with("logits")) {
    reject("use_beam_search", "use_beam_search needs logprobs, but --logprobs-mode is {}",
           engine.logprobs_mode);
  }
  const int candidates = 2 * request.choices;
  if (candidates > engine.max_logprobs) {
    reject("n", "n must be at most {} in a beam search, which is half of --max-logprobs, not {}",
           engine.max_logprobs / 2, request.choices);
  }
  if (request.max_tokens == 0) return;
  const int asked = request.sampling.top_logprobs;
  request.beams = {.length_penalty = in_range("length_penalty", params.length_penalty,
                                              -kMaxLengthPenalty, kMaxLengthPenalty),
                   .logprobs = asked < 0 ? std::nullopt : std::optional(asked)};
  request.sampling = {.top_logprobs = std::max(candidates, asked)};
}

/// The rows that score `logprob_token_ids` list no alternatives, so their room serves as well.
void reserve_rows(const EngineInfo& engine, AcceptedRequest& request) {
  const int per_row = alternatives_per_row(engine.max_logprobs, engine.max_num_batched_tokens);
  const auto rows_for = [per_row](int count) { return ceil_div(std::max(count, 1), per_row); };
  request.rows_per_scored = rows_for(request.prompt_logprobs.value_or(0));
  request.extra_rows =
      std::max({static_cast<int>(request.logprob_tokens.size()),
                rows_for(request.sampling.top_logprobs) - 1, request.rows_per_scored - 1});
}

SampleRow read_sampling(const SamplingParams& params, const GenerationConfig& defaults,
                        int vocab_size) {
  const double temperature = chosen(params.temperature, defaults.temperature, 1.0);
  const double top_p = chosen(params.top_p, defaults.top_p, 1.0);
  const auto top_k = chosen<std::int64_t>(params.top_k, defaults.top_k, 0);
  const double min_p = chosen(params.min_p, defaults.min_p, 0.0);
  const double repetition = chosen(params.repetition_penalty, defaults.repetition_penalty, 1.0);
  require("temperature", temperature, std::isfinite(temperature) && temperature >= 0, "at least 0");
  in_range("top_p", top_p, 0.0, 1.0);
  require("top_k", top_k, top_k >= -1, "positive, or 0 or -1 to keep all");
  require("repetition_penalty", repetition, std::isfinite(repetition) && repetition > 0, "above 0");

  SampleRow row;
  row.top_k = top_k > 0 && top_k < vocab_size ? top_k : 0;
  row.temperature = temperature < kLowestTemperature || top_p == 0 ? 0 : to_factor(temperature);
  row.top_p = to_factor(top_p);
  row.min_p = in_range("min_p", min_p, 0.0, 1.0);
  row.repetition_penalty = to_factor(repetition);
  row.presence_penalty =
      in_range("presence_penalty", chosen(params.presence_penalty, defaults.presence_penalty, 0.0),
               -kMaxPenalty, kMaxPenalty);
  row.frequency_penalty = in_range(
      "frequency_penalty", chosen(params.frequency_penalty, defaults.frequency_penalty, 0.0),
      -kMaxPenalty, kMaxPenalty);
  return row;
}

int read_max_tokens(std::optional<std::int64_t> max_tokens, std::int64_t prompt_length,
                    int context) {
  if (prompt_length == 0) reject("prompt", "the prompt must have at least one token");
  const std::int64_t room = context - prompt_length;
  if (room < 0 || (room == 0 && max_tokens != 0)) {
    reject_long_prompt("prompt", std::to_string(prompt_length), room < 0 ? context : context - 1,
                       context);
  }
  const std::int64_t count = max_tokens.value_or(room);
  // Agents ask for more than any context holds, and mean "as much as you can".
  return std::min(require("max_tokens", count, count >= 0, "at least 0"), room);
}

std::vector<TokenId> sorted_set(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

std::vector<TokenId> read_logprob_tokens(const std::vector<TokenId>& tokens,
                                         const EngineInfo& engine) {
  constexpr const char* kField = "logprob_token_ids";
  constexpr int kMostTokens = 256;
  if (tokens.empty()) return {};
  if (std::ssize(tokens) > kMostTokens) {
    reject(kField, "{} has {} tokens, but may have at most {}", kField, tokens.size(), kMostTokens);
  }
  if (std::ssize(tokens) >= engine.max_num_batched_tokens) {
    reject(kField, "{} has {} tokens, but must have fewer than --max-num-batched-tokens, {}",
           kField, tokens.size(), engine.max_num_batched_tokens);
  }
  check_tokens(kField, tokens, engine.vocab_size);
  return sorted_set(tokens);
}

std::vector<LogitBias> to_list(const std::map<TokenId, double>& biases) {
  std::vector<LogitBias> list;
  list.reserve(biases.size());
  for (const auto& [token, bias] : biases) list.push_back({token, static_cast<float>(bias)});
  return list;
}

std::vector<LogitBias> read_biases(const std::map<TokenId, double>& biases, int vocab_size) {
  if (biases.size() > kMaxBiases) {
    reject("logit_bias", "logit_bias has {} tokens, but may have at most {}", biases.size(),
           kMaxBiases);
  }
  for (const auto& [token, bias] : biases) {
    check_tokens("logit_bias", {&token, 1}, vocab_size);
    in_range("logit_bias", bias, -kMaxBias, kMaxBias);
  }
  return to_list(biases);
}

std::vector<LogitBias> with_endings_banned(std::map<TokenId, double> biases,
                                           const AcceptedRequest& request, int vocab_size) {
  std::vector<TokenId> endings;
  std::ranges::set_union(request.eos_tokens, request.stop_tokens, std::back_inserter(endings));
  for (const TokenId token : endings) biases.try_emplace(token, 0);
  if (biases.size() > kMaxBiases) {
    reject("min_tokens",
           "min_tokens allows at most {} tokens in logit_bias, stop_token_ids and the end of text "
           "together, not {}",
           kMaxBiases, biases.size());
  }
  if (std::ssize(endings) == vocab_size) {
    reject("min_tokens", "min_tokens cannot be met, because every token ends the reply");
  }
  std::vector<LogitBias> list = to_list(biases);
  for (LogitBias& entry : list) {
    if (!std::ranges::binary_search(endings, entry.token)) continue;
    entry.banned_until = static_cast<int>(request.prompt.size()) + request.min_tokens;
  }
  return list;
}

std::optional<Reasoning> read_reasoning(const std::optional<Reasoning>& reasoning,
                                        bool has_tokenizer) {
  constexpr std::size_t kMostBytes = 1024;
  if (!reasoning) return std::nullopt;
  if (!has_tokenizer) reject("reasoning", "reasoning needs a tokenizer, which the model lacks");
  std::size_t bytes = reasoning->start.size() + reasoning->end.size();
  for (const std::string& marker : reasoning->answer_starts) bytes += marker.size();
  if (reasoning->end.empty() || std::ranges::count(reasoning->answer_starts, "") > 0 ||
      bytes > kMostBytes) {
    reject("reasoning",
           "of the markers of reasoning, only the start may be empty, and all together may have "
           "at most {} bytes",
           kMostBytes);
  }
  const std::int64_t budget = reasoning->token_budget.value_or(0);
  require("thinking_token_budget", budget, budget >= 0, "at least 0");
  return reasoning;
}

std::optional<StopStrings> read_stop_strings(const SamplingParams& params, bool has_tokenizer) {
  if (params.stop.empty()) return std::nullopt;
  if (!has_tokenizer)
    reject("stop", "stop strings require a tokenizer, which the model lacks; use stop_token_ids");
  return StopStrings(params);
}

}  // namespace

AcceptedRequest accept_request(Request request, const GenerationConfig& defaults,
                               const EngineInfo& engine) {
  const SamplingParams& params = request.sampling;
  const int vocab_size = engine.vocab_size;
  check_tokens("prompt", request.prompt, vocab_size);
  check_tokens("stop_token_ids", params.stop_token_ids, vocab_size);

  AcceptedRequest accepted;
  accepted.max_tokens =
      read_max_tokens(params.max_tokens, std::ssize(request.prompt), engine.max_model_len);
  in_range<std::int64_t>("min_tokens", params.min_tokens, 0,
                         params.max_tokens.value_or(accepted.max_tokens));
  accepted.min_tokens = std::min<std::int64_t>(params.min_tokens, accepted.max_tokens);
  if (defaults.max_new_tokens && (!params.max_tokens || defaults.caps_max_tokens)) {
    accepted.max_tokens =
        std::clamp(*defaults.max_new_tokens, accepted.min_tokens, accepted.max_tokens);
  }
  accepted.prompt = std::move(request.prompt);
  accepted.priority = request.priority;
  accepted.cache_scope = std::move(request.cache_salt);
  accepted.lora = std::move(request.lora);
  accepted.choices = in_range<std::int64_t>("n", params.n, 1, kMaxChoices);
  if (params.seed && *params.seed != kUnsetSeed) accepted.seed = *params.seed;

  accepted.sampling = read_sampling(params, defaults, vocab_size);
  accepted.sampling.top_logprobs = read_logprobs("logprobs", params.logprobs, engine).value_or(-1);
  // Second, as `echo` copies its count from `logprobs`, which an error should then name.
  accepted.prompt_logprobs = read_logprobs("prompt_logprobs", params.prompt_logprobs, engine);
  accepted.logprob_tokens = read_logprob_tokens(params.logprob_token_ids, engine);
  if (!accepted.logprob_tokens.empty()) accepted.sampling.top_logprobs = 0;
  if (params.use_beam_search) accept_beams(params, engine, accepted);
  reserve_rows(engine, accepted);

  if (!params.ignore_eos) accepted.eos_tokens = sorted_set(defaults.eos_tokens);
  accepted.stop_tokens = sorted_set(params.stop_token_ids);
  accepted.reasoning = read_reasoning(params.reasoning, engine.has_tokenizer);
  accepted.stop_strings = read_stop_strings(params, engine.has_tokenizer);
  accepted.keeps_stop = params.include_stop_str_in_output;
  accepted.skips_special_tokens = params.skip_special_tokens.value_or(true);

  accepted.biases = read_biases(params.logit_bias, vocab_size);
  if (accepted.min_tokens > 0) {
    accepted.early_biases = with_endings_banned(params.logit_bias, accepted, vocab_size);
  }
  return accepted;
}

// litellm, LangChain and coding agents recognize the error by these words, and read its numbers.
void check_generates(const EngineInfo& engine) {
  if (engine.task == Task::kGenerate) return;
  reject("model", "the model {}, and generates no text; ask it for {}",
         engine.task == Task::kEmbed ? "makes embeddings" : "is a reranker",
         engine.task == Task::kEmbed ? "those, as at /v1/embeddings" : "scores, as at /rerank");
}

void reject_long_prompt(const std::string& field, std::string_view tokens, std::int64_t most,
                        std::int64_t context) {
  reject(field,
         "This model's maximum context length is {} tokens, so the prompt is too long: {} tokens > "
         "{} maximum{}",
         context, tokens, most, most < context ? ", as the reply needs one" : "");
}

void check_tokens(const std::string& field, std::span<const TokenId> tokens, int vocab_size) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocab_size) {
      reject(field,
             "{} has the token id {}, which is out of vocabulary: the model's {} ids are 0 to {}",
             field, token, vocab_size, vocab_size - 1);
    }
  }
}

}  // namespace sailfin
