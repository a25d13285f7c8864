#include "cli/bench/dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "cli/bench/sharegpt.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

constexpr std::string_view kShareGpt = "sharegpt";
constexpr std::string_view kSharedPrefix = "generated-shared-prefix";
constexpr std::string_view kChat = "chat";
constexpr int kWarmUpOutputLen = 32;

bool is_random(std::string_view name) { return name == "random" || name == "random-ids"; }

/// A log-normal distribution of lengths, cut off at both ends.
struct LongTail {
  double mean;
  double sigma;
  int longest;
};

constexpr int kShortestChatLength = 4;
// The longest prompt and the longest reply fit in a context of 4,096 together.
constexpr LongTail kChatInputs{.mean = 225, .sigma = 1.1, .longest = 3072};
constexpr LongTail kChatOutputs{.mean = 194, .sigma = 1.0, .longest = 1024};

/// Scaled so that these very lengths have the mean, however few they are and whatever the seed.
std::vector<int> long_tailed_lengths(const LongTail& tail, int count, std::mt19937_64& random) {
  std::lognormal_distribution<double> distribution(0, tail.sigma);
  std::vector<double> draws(count);
  std::ranges::generate(draws, [&] { return distribution(random); });
  std::vector<int> lengths(count);
  const auto mean_at = [&](double scale) {
    std::ranges::transform(draws, lengths.begin(), [&](double draw) {
      return std::lround(std::clamp<double>(draw * scale, kShortestChatLength, tail.longest));
    });
    return std::accumulate(lengths.begin(), lengths.end(), 0.0) / count;
  };

  constexpr int kBisections = 64;
  double low = 0;
  double high = tail.longest / std::ranges::min(draws);
  for (int i = 0; i < kBisections; ++i) {
    const double middle = std::midpoint(low, high);
    (mean_at(middle) < tail.mean ? low : high) = middle;
  }
  mean_at(high);
  return lengths;
}

std::vector<int> uniform_lengths(int longest, double ratio, int count, std::mt19937_64& random) {
  std::uniform_int_distribution<int> distribution(std::max(static_cast<int>(longest * ratio), 1),
                                                  longest);
  std::vector<int> lengths(count);
  std::ranges::generate(lengths, [&] { return distribution(random); });
  return lengths;
}

/// Appends a request for each pair of lengths. Their prompts all follow one new prefix.
void append_group(std::vector<BenchRequest>& requests, std::int64_t prefix_len,
                  const std::vector<int>& input_lens, const std::vector<int>& output_lens,
                  int vocab_size, std::mt19937_64& random) {
  const std::vector<TokenId> prefix = random_tokens(prefix_len, vocab_size, random);
  for (std::size_t i = 0; i < input_lens.size(); ++i) {
    BenchRequest request{.prompt = random_tokens(input_lens[i], vocab_size, random),
                         .output_len = output_lens[i]};
    request.prompt.insert(request.prompt.begin(), prefix.begin(), prefix.end());
    requests.push_back(std::move(request));
  }
}

std::vector<BenchRequest> random_requests(const RandomOptions& options, int count, int vocab_size,
                                          std::mt19937_64& random) {
  const auto inputs = uniform_lengths(options.input_len, options.range_ratio, count, random);
  const auto outputs = uniform_lengths(options.output_len, options.range_ratio, count, random);
  std::vector<BenchRequest> requests;
  append_group(requests, options.prefix_len, inputs, outputs, vocab_size, random);
  return requests;
}

std::vector<BenchRequest> chat_requests(int count, int vocab_size, std::mt19937_64& random) {
  const std::vector<int> inputs = long_tailed_lengths(kChatInputs, count, random);
  const std::vector<int> outputs = long_tailed_lengths(kChatOutputs, count, random);
  std::vector<BenchRequest> requests;
  append_group(requests, /*prefix_len=*/0, inputs, outputs, vocab_size, random);
  return requests;
}

std::vector<BenchRequest> shared_prefix_requests(const SharedPrefixOptions& options, int vocab_size,
                                                 std::mt19937_64& random) {
  const std::vector<int> inputs(options.prompts_per_group, options.question_len);
  const std::vector<int> outputs(options.prompts_per_group, options.output_len);
  std::vector<BenchRequest> requests;
  for (int group = 0; group < options.num_groups; ++group) {
    append_group(requests, options.system_prompt_len, inputs, outputs, vocab_size, random);
  }
  std::ranges::shuffle(requests, random);
  return requests;
}

}  // namespace

void warn_of_unused_flags(const DatasetOptions& options) {
  const DatasetOptions defaults;
  const auto warn_if = [&](bool is_unused, std::string_view flags) {
    if (is_unused) log_warning("--dataset-name {} does not use {}", options.name, flags);
  };
  warn_if(!is_random(options.name) && options.random != defaults.random, "the --random-* flags");
  warn_if(options.name != kShareGpt && options.sharegpt != defaults.sharegpt,
          "the --sharegpt-* flags");
  warn_if(options.name != kShareGpt && options.name != kAgentXDataset && !options.path.empty(),
          "--dataset-path");
  warn_if(options.name != kSharedPrefix && options.shared_prefix != defaults.shared_prefix,
          "the --gsp-* flags");
  warn_if(options.name == kSharedPrefix && options.num_prompts != defaults.num_prompts,
          "--num-prompts: its size is --gsp-num-groups times --gsp-prompts-per-group");
}

void check(const DatasetOptions& options) {
  const std::string& name = options.name;
  if (!is_random(name) && name != kShareGpt && name != kSharedPrefix && name != kChat &&
      name != kAutoDataset && !is_replayed(name)) {
    fail("--dataset-name must be auto, random, {}, {}, {}, {} or {}, not '{}'", kChat, kShareGpt,
         kSharedPrefix, kStandInDataset, kAgentXDataset, name);
  }
  if (const double ratio = options.random.range_ratio; !(ratio >= 0 && ratio <= 1)) {
    fail("--random-range-ratio must be from 0 to 1, not {}", ratio);
  }
  if (const std::int64_t length = options.random.prefix_len;
      length < 0 || !std::in_range<int>(length)) {
    fail("--random-prefix-len must be 0 or a count, not {}", length);
  }
}

DatasetOptions settle(DatasetOptions options, const ModelTraits& model) {
  if (options.name == kAutoDataset) options.name = model.has_tokenizer ? kShareGpt : "random";
  warn_of_unused_flags(options);
  if (options.name != kShareGpt || !options.path.empty()) return options;
  try {
    options.path = download_sharegpt();
  } catch (const Error& error) {
    log_warning(
        "Using generated chat-like lengths, as with --dataset-name chat, because ShareGPT cannot "
        "be downloaded: {}",
        error.what());
    options.name = kChat;
  }
  return options;
}

std::vector<BenchRequest> make_requests(const DatasetOptions& options, const ModelTraits& model,
                                        std::int64_t seed) {
  std::mt19937_64 random(seed);
  if (options.name == kShareGpt) {
    return sample_sharegpt(options, model, random);
  }
  if (options.name == kSharedPrefix) {
    return shared_prefix_requests(options.shared_prefix, model.vocab_size, random);
  }
  if (options.name == kChat) return chat_requests(options.num_prompts, model.vocab_size, random);
  return random_requests(options.random, options.num_prompts, model.vocab_size, random);
}

std::vector<BenchRequest> make_warm_ups(std::span<const BenchRequest> requests, std::int64_t count,
                                        int vocab_size, std::int64_t seed) {
  std::mt19937_64 random(~seed);
  std::vector<BenchRequest> warm_ups;
  for (std::int64_t i = 0; i < count; ++i) {
    const BenchRequest& model = requests[i % requests.size()];
    warm_ups.push_back({.prompt = random_tokens(std::ssize(model.prompt), vocab_size, random),
                        .output_len = std::min(model.output_len, kWarmUpOutputLen)});
  }
  return warm_ups;
}

std::vector<TokenId> random_tokens(std::int64_t count, int vocab_size, std::mt19937_64& random) {
  std::uniform_int_distribution<TokenId> any_token(0, vocab_size - 1);
  std::vector<TokenId> tokens(count);
  std::ranges::generate(tokens, [&] { return any_token(random); });
  return tokens;
}

}  // namespace sailfin::bench
