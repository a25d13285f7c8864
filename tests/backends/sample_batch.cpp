#include "backends/sample_batch.h"

#include <algorithm>
#include <cmath>

#include "backends/sample_reference.h"

namespace sailfin::harness {
namespace {

void expect_logprob(float actual, const Expected& expected) {
  if (std::isinf(expected.value)) {
    EXPECT_EQ(actual, expected.value);
  } else {
    EXPECT_NEAR(actual, expected.value, expected.tolerance);
  }
}

constexpr std::byte kUnwritten{0x7F};

}  // namespace

void SampleBatch::add(const std::vector<float>& logits, SampleRow row,
                      const std::vector<LogitBias>& biases, std::vector<std::uint32_t> counts,
                      const std::vector<std::int32_t>& drafts) {
  tokens_.push_back(0);
  tokens_.insert(tokens_.end(), drafts.begin(), drafts.end());
  row.row = static_cast<std::int32_t>(tokens_.size()) - 1;
  row.drafts = drafts.size();
  row.first_bias = biases_.size();
  row.bias_count = biases.size();
  row.top_logprobs = std::min(row.top_logprobs, vocab_size_);
  // One that belongs to no row follows each.
  row.first_alternative = alternative_count_;
  alternative_count_ += std::max(row.top_logprobs, 0) + 1;
  rows_.push_back(row);
  biases_.insert(biases_.end(), biases.begin(), biases.end());
  logits_.values.insert(logits_.values.end(), logits.begin(), logits.end());
  logits_.rows = rows_.size();
  logits_.columns = vocab_size_;
  first_counts_.push_back(std::move(counts));
}

std::int32_t SampleBatch::add_mask(const std::vector<std::int32_t>& allowed) {
  allowed_.push_back(allowed);
  return static_cast<std::int32_t>(allowed_.size()) - 1;
}

const std::uint32_t* SampleBatch::upload_masks() {
  if (allowed_.empty()) return nullptr;
  const std::size_t words = (vocab_size_ + 31) / 32;
  std::vector<std::uint32_t> masks(allowed_.size() * words);
  for (std::size_t i = 0; i < allowed_.size(); ++i) {
    for (const std::int32_t token : allowed_[i]) masks[i * words + token / 32] |= 1U << token % 32;
  }
  return bench_.upload(masks);
}

std::vector<float> SampleBatch::masked(std::span<const float> logits, const SampleRow& row) const {
  if (row.mask < 0) return {logits.begin(), logits.end()};
  std::vector<float> kept(logits.size(), -INFINITY);
  for (const std::int32_t token : allowed_[row.mask]) kept[token] = logits[token];
  return kept;
}

void SampleBatch::upload() {
  // Slots run against the rows, and the first belongs to none.
  const int rows = rows_.size();
  counts_.assign(std::size_t{1} * (rows + 1) * vocab_size_, 0);
  std::vector<std::int32_t> positions(tokens_.size());
  for (int i = 0; i < rows; ++i) {
    rows_[i].slot = rows - i;
    positions[rows_[i].row] = kDrawPosition - 1;
    std::ranges::copy(first_counts_[i], counts_of(rows_[i]).begin());
  }
  context_ = bench_.context({.limits = {rows, rows}, .vocab_size = vocab_size_});
  results_ = bench_.device().allocate_host(rows * sizeof(SampleResult));
  alternatives_ = bench_.device().allocate_host(alternative_count_ * sizeof(ScoredToken));
  args_ = {.logits = bench_.upload(logits_, DType::kFloat32),
           .rows = bench_.upload(rows_),
           .biases = bench_.upload(biases_),
           .tokens = bench_.upload(tokens_),
           .positions = bench_.upload(positions),
           .token_counts = bench_.upload(counts_),
           .drawn = bench_.poisoned<std::int32_t>(rows),
           .results = reinterpret_cast<SampleResult*>(results_.get()),
           .masks = upload_masks(),
           .alternatives = reinterpret_cast<ScoredToken*>(alternatives_.get()),
           .logprobs_mode = mode_};
}

std::span<std::uint32_t> SampleBatch::counts_of(const SampleRow& row) {
  return std::span(counts_).subspan(std::int64_t{row.slot} * vocab_size_, vocab_size_);
}

std::vector<std::int32_t> SampleBatch::run() {
  if (!results_) upload();
  std::fill_n(results_.get(), rows_.size() * sizeof(SampleResult), kUnwritten);
  std::fill_n(alternatives_.get(), alternative_count_ * sizeof(ScoredToken), kUnwritten);
  bench_.ops().sample(context_, args_);
  bench_.stream().synchronize();
  std::vector<std::int32_t> tokens(rows_.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = args_.results[i].chosen.token;
  return tokens;
}

std::vector<std::int32_t> SampleBatch::run_and_check() {
  std::vector<std::int32_t> tokens = run();
  for (int i = 0; i < std::ssize(rows_) && !::testing::Test::HasFailure(); ++i) check_row(i);
  if (::testing::Test::HasFailure()) return tokens;
  EXPECT_EQ(bench_.download(args_.drawn, tokens.size()), tokens);
  EXPECT_TRUE(bench_.download(args_.token_counts, counts_.size()) == counts_);
  EXPECT_TRUE(encode(bench_.download(args_.logits).values, DType::kFloat32) ==
              encode(logits_.values, DType::kFloat32))
      << "the logits changed";
  return tokens;
}

void SampleBatch::check_row(int index) {
  const SampleRow& row = rows_[index];
  SCOPED_TRACE(::testing::Message()
               << "row " << index << " of " << vocab_size_ << " logits, temperature "
               << row.temperature << ", top_k " << row.top_k << ", top_p " << row.top_p
               << ", min_p " << row.min_p);
  const std::span<const float> logits(logits_.row(index), vocab_size_);
  const SampleResult& result = args_.results[index];
  const std::int32_t token = result.chosen.token;
  const int end = row.first_alternative + std::max(row.top_logprobs, 0);
  EXPECT_EQ(alternatives_.get()[end * sizeof(ScoredToken)], kUnwritten) << "one too many";
  std::vector<std::uint32_t> counts(counts_of(row).begin(), counts_of(row).end());
  for (int i = 0; i < row.drafts; ++i) ++counts[tokens_[row.row - i]];
  const std::vector<float> adjusted = adjust_logits(masked(logits, row), row, biases_, counts);
  const std::span<const float> reported = mode_.is_processed ? std::span(adjusted) : logits;
  if (row.scored_token >= 0) {
    const bool is_broken = acceptable_tokens(reported, {})[0] == kNoToken;
    ASSERT_EQ(token, is_broken ? kNoToken : row.scored_token);
  } else {
    const std::vector<std::int32_t> acceptable = acceptable_tokens(adjusted, row);
    ASSERT_EQ(std::ranges::count(acceptable, token), 1)
        << "got " << token << ", not " << ::testing::PrintToString(acceptable);
  }
  if (token != kNoToken && row.top_logprobs >= 0) check_logprobs(reported, row, result.chosen);
}

void SampleBatch::check_logprobs(std::span<const float> logits, const SampleRow& row,
                                 const ScoredToken& chosen) {
  const std::vector<float> reported =
      mode_.is_processed ? process_logits(logits, row) : std::vector(logits.begin(), logits.end());
  const std::vector<Expected> expected =
      mode_.gives_logits ? expected_logits(reported) : expected_logprobs(reported);
  expect_logprob(chosen.logprob, expected[chosen.token]);
  if (row.top_logprobs == 0) return;
  std::vector<std::int32_t> listed;
  for (const ScoredToken& entry :
       std::span(args_.alternatives + row.first_alternative, row.top_logprobs)) {
    expect_logprob(entry.logprob, expected.at(listed.emplace_back(entry.token)));
    if (::testing::Test::HasFailure()) return;
  }
  std::vector<std::int32_t> likeliest = rank_tokens(reported);
  likeliest.resize(row.top_logprobs);
  std::ranges::sort(likeliest);
  std::ranges::sort(listed);
  EXPECT_EQ(listed, likeliest);
}

}  // namespace sailfin::harness
