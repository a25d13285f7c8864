#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "cli/commands/commands.h"
#include "core/error.h"
#include "core/files.h"
#include "core/parallel.h"
#include "engine/request/validation.h"
#include "engine/worker/scorer.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"
#include "text/tokenizer/utf8.h"

namespace sailfin {
namespace {

struct PerplexityOptions {
  EngineOptions engine;
  std::string file;
  std::string against;
};

/// A model's prediction of one token.
class Prediction {
 public:
  explicit Prediction(std::span<const float> logits)
      : logits_(logits), best_(std::ranges::max_element(logits) - logits.begin()) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - logits[best_]);
    log_sum_ = logits[best_] + std::log(sum);
  }

  std::size_t best() const { return best_; }
  double logprob(std::size_t token) const { return logits_[token] - log_sum_; }

  /// KL(reference || this), in nats.
  double divergence_from(const Prediction& reference) const {
    double sum = 0;
    for (std::size_t token = 0; token < logits_.size(); ++token) {
      sum += std::exp(reference.logprob(token)) * (reference.logprob(token) - logprob(token));
    }
    return sum;
  }

 private:
  std::span<const float> logits_;
  std::size_t best_;
  double log_sum_ = 0;
};

struct TokenScore {
  double loss = 0;
  double reference_loss = 0;
  double divergence = 0;
  double agreement = 0;
};

/// Scores every token of the window but the first. `reference` may be null.
void score_window(std::span<const TokenId> window, Scorer& model, Scorer* reference,
                  std::vector<TokenScore>& scores) {
  const int positions = std::ssize(window) - 1;
  const std::size_t vocab_size = model.vocab_size();
  model.read(window.first(positions));
  if (reference != nullptr) reference->read(window.first(positions));
  for (int first = 0; first < positions; first += Scorer::kMostRows) {
    const int count = std::min(Scorer::kMostRows, positions - first);
    const std::span logits = model.logits(first, count);
    const std::span reference_logits =
        reference != nullptr ? reference->logits(first, count) : logits;
    const auto added = scores.insert(scores.end(), count, TokenScore());
    for_ranges_in_parallel(count, 1, [&](std::int64_t row, std::int64_t /*end*/) {
      const TokenId token = window[first + row + 1];
      const Prediction own(logits.subspan(row * vocab_size, vocab_size));
      added[row].loss = -own.logprob(token);
      if (reference == nullptr) return;
      const Prediction other(reference_logits.subspan(row * vocab_size, vocab_size));
      added[row].reference_loss = -other.logprob(token);
      added[row].divergence = own.divergence_from(other);
      added[row].agreement = own.best() == other.best() ? 1 : 0;
    });
  }
}

std::string read_utf8_file(const std::string& path) {
  std::string text = read_text_file(path);
  for (std::size_t place = 0; place < text.size();) {
    const std::size_t size = tokenizing::first_character(std::string_view(text).substr(place)).size;
    if (size == 0) {
      fail("line {} of {} is not UTF-8; save it as UTF-8",
           1 + std::ranges::count(text.substr(0, place), '\n'), path);
    }
    place += size;
  }
  return text;
}

std::vector<TokenId> tokens_of(const std::string& text, const Scorer& scorer) {
  return scorer.text().tokenizer_for("file").encode(text, /*add_special_tokens=*/true);
}

/// It runs as it was saved, so that a model can be held against itself without the flags that
/// quantize it.
std::unique_ptr<Scorer> load_reference(const PerplexityOptions& options, const Scorer& model) {
  auto reference =
      std::make_unique<Scorer>(with_foreign_variables({.model = options.against,
                                                       .device = options.engine.device,
                                                       .dtype = options.engine.dtype,
                                                       .max_model_len = model.window()}));
  if (reference->vocab_size() != model.vocab_size()) {
    fail("--against needs a model with the same vocabulary, but {} has {} tokens and {} has {}",
         options.engine.model, model.vocab_size(), options.against, reference->vocab_size());
  }
  return reference;
}

void print_report(const std::vector<TokenScore>& scores, bool has_reference) {
  const auto mean = [&](double TokenScore::* field) {
    double sum = 0;
    for (const TokenScore& score : scores) sum += score.*field;
    return sum / static_cast<double>(scores.size());
  };
  if (std::isnan(mean(&TokenScore::loss) + mean(&TokenScore::divergence))) {
    fail("a model gave logits that are not finite; try --dtype bfloat16");
  }
  fmt::print("Tokens scored:        {}\n", scores.size());
  fmt::print("Perplexity:           {:.4f}\n", std::exp(mean(&TokenScore::loss)));
  if (!has_reference) return;
  fmt::print("Reference perplexity: {:.4f}\n", std::exp(mean(&TokenScore::reference_loss)));
  fmt::print("KL divergence:        {:.6f}\n", mean(&TokenScore::divergence));
  fmt::print("Same top token:       {:.2f}%\n", 100 * mean(&TokenScore::agreement));
}

int eval_perplexity(const PerplexityOptions& options) {
  if (options.engine.max_model_len == 1)
    fail("--max-model-len must be at least 2 to score a token");
  const std::string text = read_utf8_file(options.file);
  Scorer model(with_foreign_variables(options.engine));
  const std::vector<TokenId> tokens = tokens_of(text, model);
  if (tokens.size() < 2) fail("{} has no token to score: it needs at least two", options.file);
  check_tokens("file", tokens, model.vocab_size());
  const auto reference = options.against.empty() ? nullptr : load_reference(options, model);
  if (reference && tokens_of(text, *reference) != tokens) {
    fail("--against needs a model with the same tokenizer, but {} splits the text differently",
         options.against);
  }
  std::vector<TokenScore> scores;
  for (std::size_t first = 0; first + 1 < tokens.size(); first += model.window()) {
    const std::size_t length = std::min<std::size_t>(model.window(), tokens.size() - first);
    score_window(std::span(tokens).subspan(first, length), model, reference.get(), scores);
  }
  print_report(scores, reference != nullptr);
  return 0;
}

}  // namespace

Command eval_perplexity_command() {
  const auto options = std::make_shared<PerplexityOptions>();
  const std::vector<Flag> flags = {
      {"file", &options->file, "The UTF-8 text to score.", {}, /*is_positional=*/true},
      {"against", &options->against, "A model to give the KL divergence from."},
      {"max-model-len",
       &options->engine.max_model_len,
       "The text is scored in windows of so many tokens, by default 2,048.",
       {"context-length"}},
  };
  return {.group = "eval",
          .name = "perplexity",
          .summary = "Score a text, and compare two models on it.",
          .flags = with_model_flags(options->engine, flags),
          .run = [options] { return eval_perplexity(*options); }};
}

}  // namespace sailfin
