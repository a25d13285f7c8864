#pragma once

// What Engine::pool takes and gives. See docs/embeddings.md.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

/// A text, or token ids. Ids that are embedded get neither a prompt nor special tokens.
using PoolingInput = std::variant<std::string, std::vector<TokenId>>;

/// Each option is the field of the same name in the HTTP API.
struct PoolingRequest {
  /// The texts to embed, or the documents to score.
  std::vector<PoolingInput> inputs;
  /// None to embed. To score: one for all documents, or one for each.
  std::vector<PoolingInput> queries;

  /// What comes before each text, or before each query. At most one may be set.
  std::optional<std::string> prompt_name;
  std::optional<std::string> instruction;
  /// A JSON object of variables for the model's template, or empty.
  std::string chat_template_kwargs;
  bool add_special_tokens = true;

  /// The most tokens to keep, or -1 for the model's limit. Without it, a longer text is an error.
  std::optional<std::int64_t> truncate_prompt_tokens;
  /// Whether tokens are dropped from a text's start, and not from its end.
  bool truncates_start = false;
  std::optional<std::int64_t> max_tokens_per_query;
  std::optional<std::int64_t> max_tokens_per_doc;

  /// The first so many values of each embedding are kept, before it is normalized.
  std::optional<std::int64_t> dimensions;
  /// Whether to normalize embeddings, or to take the sigmoid of scores. The model has a default.
  std::optional<bool> use_activation;
  /// Lower is more urgent.
  std::int64_t priority = 0;
};

struct PoolingResult {
  /// The values of each input: those of its embedding, or one score.
  std::size_t width = 0;
  /// For one input after another.
  std::vector<float> values;
  /// For each input, what the model read. For a cosine, the query's and then the document's.
  std::vector<std::vector<TokenId>> tokens;
  /// When the first of them went to the device.
  std::chrono::steady_clock::time_point scheduled_at;
  /// If it is not empty, there are no values.
  std::string error;

  std::span<const float> values_of(std::size_t input) const {
    return std::span(values).subspan(input * width, width);
  }
};

}  // namespace sailfin
