#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace sailfin {

using TokenId = std::int32_t;

/// What the text of a reply must match (docs/structured-output.md).
struct Constraint {
  /// A grammar is EBNF or Lark, and a structural tag is XGrammar's JSON.
  enum class Kind : std::uint8_t { kJsonSchema, kRegex, kGrammar, kStructuralTag };

  Kind kind = Kind::kJsonSchema;
  std::string text;
  /// With an end, free text between these two may come first. Without a start, it must. They win
  /// over SamplingParams::reasoning.
  std::string reasoning_start;
  std::string reasoning_end;
};

/// How a reply marks the reasoning that comes before its answer.
struct Reasoning {
  /// Opens it, at the start of the reply. Empty if the prompt has opened it.
  std::string start;
  std::string end;
  /// Each of these ends it too, and is the beginning of the answer, as a tool call's marker is.
  std::vector<std::string> answer_starts;
  /// After this many tokens of reasoning, the model is made to write `end`.
  std::optional<std::int64_t> token_budget;
  /// The reply is in OpenAI's Harmony, whose analysis channel `start` opens. Its headers are no
  /// part of the answer for stop strings, but a constraint must allow the answer's.
  bool has_channels = false;
};

/// How to continue a prompt. The names and rules are those of the HTTP API (docs/api.md).
struct SamplingParams {
  // These seven default to the model's generation_config.json, and then to "no effect".
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<std::int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;

  std::map<TokenId, double> logit_bias;
  std::optional<std::int64_t> seed;

  /// The number of choices.
  std::int64_t n = 1;
  /// Unset means the model's `max_new_tokens`, or else the rest of the context. Zero only scores
  /// the prompt.
  std::optional<std::int64_t> max_tokens;
  std::int64_t min_tokens = 0;
  bool ignore_eos = false;
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool include_stop_str_in_output = false;
  /// Defaults to the model's generation_config.json, and then to true.
  std::optional<bool> skip_special_tokens;

  /// If set, each generated token comes with its log-probability and this many alternatives,
  /// or all tokens for -1.
  std::optional<std::int64_t> logprobs;
  /// The same for the tokens of the prompt.
  std::optional<std::int64_t> prompt_logprobs;

  /// Engine::submit waits for a new one to be compiled.
  std::optional<Constraint> constraint;
  /// Empty allows all.
  std::vector<TokenId> allowed_token_ids;
  std::vector<std::string> bad_words;
  /// If the reply may reason first. The constraint and `stop` then apply to its answer alone.
  std::optional<Reasoning> reasoning;

  /// With any, each generated token's alternatives are these and itself, whatever `logprobs` is.
  std::vector<TokenId> logprob_token_ids;

  /// Nothing is drawn: the choices are the best of a search with `n` beams, and each has one
  /// Output.
  bool use_beam_search = false;
  /// A beam's score is the sum of its logprobs over its length to this power.
  double length_penalty = 1;
};

/// An image's file: either its bytes, or a data, http, https or file URL (docs/images.md).
struct ImageSource {
  std::string url;
  std::string bytes;
};

struct PreparedImage;
/// From Engine::read_images. Requests may share one.
using Image = std::shared_ptr<const PreparedImage>;

/// One load of a LoRA adapter (docs/lora.md). Only an Engine makes them.
struct LoraAdapter {
  virtual ~LoraAdapter() = default;

  std::string name;
  /// As it was given.
  std::string path;
  /// Counts the engine's loads, from 1.
  std::int64_t id = 0;
  /// A hash of its weights and scales.
  std::uint64_t digest = 0;
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  /// A lower one leaves the queue sooner and is preempted later.
  std::int64_t priority = 0;
  /// Only requests with the same one share the prefix cache.
  std::string cache_salt;
  /// In their order in the prompt, which comes from Engine::expand_placeholders.
  std::vector<Image> images;
  /// From Engine::load_lora or Engine::find_lora. Null asks for the base model.
  std::shared_ptr<const LoraAdapter> lora;
};

}  // namespace sailfin
