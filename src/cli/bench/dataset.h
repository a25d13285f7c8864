#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/request.h"

namespace sailfin::bench {

struct BenchRequest {
  std::vector<TokenId> prompt;
  /// What `prompt` was made from. Empty if it is random.
  std::string text;
  int output_len = 0;
};

struct RandomOptions {
  int input_len = 1024;
  int output_len = 128;
  double range_ratio = 1;
  std::int64_t prefix_len = 0;

  bool operator==(const RandomOptions&) const = default;
};

struct ShareGptOptions {
  std::optional<int> output_len;
  std::optional<int> context_len;

  bool operator==(const ShareGptOptions&) const = default;
};

struct SharedPrefixOptions {
  int num_groups = 64;
  int prompts_per_group = 16;
  int system_prompt_len = 2048;
  int question_len = 128;
  int output_len = 256;

  bool operator==(const SharedPrefixOptions&) const = default;
};

/// ShareGPT, or random tokens for a model that has no tokenizer.
inline constexpr std::string_view kAutoDataset = "auto";

/// Conversations, which only a Replay can run.
inline constexpr std::string_view kStandInDataset = "agent";
inline constexpr std::string_view kAgentXDataset = "agentx";

inline bool is_replayed(std::string_view name) {
  return name == kStandInDataset || name == kAgentXDataset;
}

/// Each field is a flag (docs/flags.md).
struct DatasetOptions {
  std::string name = "random";
  int num_prompts = 1000;
  std::string path;
  RandomOptions random;
  ShareGptOptions sharegpt;
  SharedPrefixOptions shared_prefix;
};

/// What a data set has to know of the model.
struct ModelTraits {
  int vocab_size = 0;
  std::optional<int> max_model_len;
  /// Only data sets of text call this.
  std::function<std::vector<TokenId>(std::string_view text, bool add_special_tokens)> tokenize;
  bool has_tokenizer = true;
};

/// Throws Error for options that make no sense.
void check(const DatasetOptions& options);

/// Of those that belong to another data set.
void warn_of_unused_flags(const DatasetOptions& options);

/// The data set that will really run, with its file at hand. Warns if that is not the one asked
/// for, and of options that belong to another.
DatasetOptions settle(DatasetOptions options, const ModelTraits& model);

/// The lengths of generated data sets depend on the options and the seed alone, not on the model.
std::vector<BenchRequest> make_requests(const DatasetOptions& options, const ModelTraits& model,
                                        std::int64_t seed);

/// Prompts as long as the first of `requests`, with short replies. Their tokens are new, so that
/// they leave nothing in a prefix cache that `requests` would find.
std::vector<BenchRequest> make_warm_ups(std::span<const BenchRequest> requests, std::int64_t count,
                                        int vocab_size, std::int64_t seed);

std::vector<TokenId> random_tokens(std::int64_t count, int vocab_size, std::mt19937_64& random);

}  // namespace sailfin::bench
