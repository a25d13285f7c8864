#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "backends/sample_batch.h"
#include "backends/sample_reference.h"

namespace sailfin::harness {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kVocabSize = 1003;
constexpr int kDraws = 24;
constexpr int kSomeAlternatives = 20;

const std::vector<LogprobsMode> kEachLogprobsMode = {{},
                                                     {.gives_logits = true},
                                                     {.is_processed = true},
                                                     {.is_processed = true, .gives_logits = true}};

const std::vector<SampleRow> kEachMode = {
    {.temperature = 0},
    {.temperature = 0.8F},
    {.top_k = 5, .temperature = 2},
    {.temperature = 1, .top_p = 0.6F},
    {.temperature = 1.5F, .min_p = 0.3F},
    {.top_k = 12, .temperature = 3, .top_p = 0.5F, .min_p = 0.05F},
    {.top_k = 400, .temperature = 1, .top_p = 0.7F, .min_p = 0.4F},
};

/// A key under which `token` draws more noise than all but one token in 60,000.
std::uint64_t seed_that_favours(std::int32_t token) {
  constexpr float kLuckyNoise = 11;
  std::uint64_t seed = 0;
  while (gumbel_noise(draw_key(seed, kDrawPosition), token) < kLuckyNoise) ++seed;
  return seed;
}

class SampleTest : public OpTest {
 protected:
  /// Roughly normal, with a standard deviation of `spread`.
  std::vector<float> random_logits(int vocab_size, float spread = 3) {
    std::vector<float> logits(vocab_size);
    for (float& logit : logits) {
      for (int term = 0; term < 3; ++term) logit += random().uniform(-spread, spread);
    }
    return logits;
  }

  /// Whole numbers, so that many tie, and zeros of both signs.
  std::vector<float> tied_logits(int vocab_size) {
    std::vector<float> logits = random_logits(vocab_size, 1);
    for (float& logit : logits) logit = std::trunc(logit);
    return logits;
  }

  std::vector<std::uint32_t> random_counts(int vocab_size) {
    std::vector<std::uint32_t> counts(vocab_size);
    for (std::uint32_t& count : counts) {
      count = (random().chance(0.4) ? kInPrompt : 0) + std::max(random().integer(-3, 3), 0);
    }
    return counts;
  }

  SampleRow with_new_seed(SampleRow row) {
    row.seed = random().bits();
    return row;
  }

  void check(const std::vector<SampleRow>& modes, int vocab_size, int draws) {
    SampleBatch batch(bench(), vocab_size);
    for (int draw = 0; draw < draws; ++draw) {
      for (const SampleRow& mode : modes) batch.add(random_logits(vocab_size), with_new_seed(mode));
    }
    batch.run_and_check();
  }

  /// The tokens that many draws from one row give.
  std::set<std::int32_t> tokens_drawn(const std::vector<float>& logits, const SampleRow& mode) {
    SampleBatch batch(bench(), logits.size());
    for (int draw = 0; draw < 200; ++draw) batch.add(logits, with_new_seed(mode));
    const std::vector<std::int32_t> tokens = batch.run_and_check();
    return {tokens.begin(), tokens.end()};
  }
};

TEST_P(SampleTest, EachRowFollowsItsOwnSettings) { check(kEachMode, kVocabSize, kDraws); }

TEST_P(SampleTest, TakesAnyVocabulary) {
  for (const int vocab_size : {1, 2, 31, 257, 4096}) check(kEachMode, vocab_size, 3);
  for (const int vocab_size : {50'257, 151'936}) check(kEachMode, vocab_size, 1);
}

TEST_P(SampleTest, TakesAnyNumberOfRows) {
  // A GPU gives each row as many blocks as it can spare.
  for (const int draws : {1, 3, 4, 5, 8}) check(kEachMode, 20'011, draws);
}

TEST_P(SampleTest, SurvivesExtremeSettings) {
  constexpr int kHugeK = std::numeric_limits<std::int32_t>::max();
  check({{.temperature = 1e-30F},
         {.top_k = 3, .temperature = 1e-30F, .top_p = 0.5F, .min_p = 0.1F},
         {.temperature = 1e30F},
         {.top_k = 3, .temperature = 1e30F},
         {.temperature = 1e30F, .top_p = 0.01F},
         {.temperature = 1, .top_p = 1e-30F},
         {.temperature = 1, .top_p = 1 - 0x1p-24F},
         {.temperature = 1, .min_p = 1},
         {.temperature = 1, .min_p = 1e-30F},
         {.top_k = 1, .temperature = 5},
         {.top_k = kVocabSize - 1, .temperature = 5},
         {.top_k = kVocabSize, .temperature = 5},
         {.top_k = kHugeK, .temperature = 5, .top_p = 0.9F}},
        kVocabSize, 6);
}

TEST_P(SampleTest, FiltersCutAtTheExactToken) {
  constexpr int kKept = 300;
  const std::vector<float> logits = random_logits(32'003, 1);
  const std::vector<std::int32_t> ranking = rank_tokens(logits);
  const std::vector<double> chances = kept_probabilities(logits, {.temperature = 1});
  const std::int32_t last_in = ranking[kKept - 1];
  const std::int32_t first_out = ranking[kKept];
  double share = -chances[last_in] / 2;
  for (int i = 0; i < kKept; ++i) share += chances[ranking[i]];
  const double ratio = (chances[last_in] + chances[first_out]) / 2 / chances[ranking[0]];

  for (SampleRow row : {SampleRow{.top_k = kKept}, SampleRow{.top_p = static_cast<float>(share)},
                        SampleRow{.min_p = static_cast<float>(ratio)}}) {
    SampleBatch batch(bench(), logits.size());
    row.temperature = 1;
    for (const std::int32_t token : {last_in, first_out}) {
      row.seed = seed_that_favours(token);
      batch.add(logits, row);
    }
    const std::vector<std::int32_t> tokens = batch.run_and_check();
    EXPECT_EQ(tokens[0], last_in);
    EXPECT_NE(tokens[1], first_out);
  }
}

TEST_P(SampleTest, ATokenThatTiesWithTheLastOneKeptStays) {
  const std::vector<float> logits = {-0.0F, -0.5F, 0.5F, 0.0F, -0.5F, 0.0F};
  const std::set<std::int32_t> kept = {0, 2, 3, 5};
  EXPECT_EQ(tokens_drawn(logits, {.top_k = 2, .temperature = 1}), kept);
  EXPECT_EQ(tokens_drawn(logits, {.temperature = 1, .top_p = 0.35F}), kept);
  EXPECT_EQ(tokens_drawn({1, 2, 2, 0}, {.temperature = 1, .min_p = 1}), std::set({1, 2}));
}

TEST_P(SampleTest, TheLowestIdLeadsAmongEquals) {
  for (const int vocab_size : {kVocabSize, 20'000}) {
    SampleBatch batch(bench(), vocab_size);
    for (SampleRow mode : kEachMode) {
      mode.top_logprobs = kSomeAlternatives;
      batch.add(tied_logits(vocab_size), with_new_seed(mode));
      batch.add(std::vector<float>(vocab_size, -4), with_new_seed(mode));
    }
    batch.run_and_check();
  }
}

TEST_P(SampleTest, BiasesRaiseLowerAndBanButLeaveTheLogprobs) {
  SampleBatch batch(bench(), kVocabSize);
  for (const int count : {1, 7, 300, kVocabSize - 1}) {
    for (SampleRow mode : kEachMode) {
      const std::vector<float> logits = random_logits(kVocabSize);
      const std::vector<std::int32_t> ranking = rank_tokens(logits);
      std::vector<LogitBias> bans(count);
      std::vector<LogitBias> nudges(count);
      for (int i = 0; i < count; ++i) {
        bans[i] = {ranking[i], -kInfinity};
        nudges[i] = {ranking[i], random().uniform(-5, 5)};
      }
      mode.top_logprobs = 2;
      batch.add(logits, with_new_seed(mode), bans);
      batch.add(logits, with_new_seed(mode), nudges);
      batch.add(logits, with_new_seed(mode), {{ranking.back(), 100}});
    }
  }
  batch.run_and_check();
}

TEST_P(SampleTest, MasksBanTokensOfTheirOwnRowsButLeaveTheLogprobs) {
  for (const int vocab_size : {1, 32, 33, kVocabSize, 50'257}) {
    SampleBatch all(bench(), vocab_size);
    for (SampleRow mode : kEachMode) {
      // A GPU takes another path for few rows.
      SampleBatch few(bench(), vocab_size);
      mode.top_logprobs = 2;
      for (const double share : {0.0, 0.01, 0.9}) {
        const std::vector<float> logits = random_logits(vocab_size);
        const auto best = std::ranges::max_element(logits) - logits.begin();
        std::vector<std::int32_t> allowed = {vocab_size - 1};
        for (int token = 0; token < vocab_size; ++token) {
          if (token != best && random().chance(share)) allowed.push_back(token);
        }
        for (SampleBatch* batch : {&all, &few}) {
          SampleRow row = with_new_seed(mode);
          if (share > 0.5) batch->add(logits, row);
          row.mask = batch->add_mask(allowed);
          batch->add(logits, row);
        }
      }
      few.run_and_check();
    }
    all.run_and_check();
  }
}

TEST_P(SampleTest, NoBiasOrPenaltyLiftsAMask) {
  SampleBatch batch(bench(), kVocabSize);
  const std::int32_t pair = batch.add_mask({31, 32});
  const std::int32_t nothing = batch.add_mask({});
  for (SampleRow row : kEachMode) {
    row.mask = pair;
    row.frequency_penalty = -2;
    batch.add(random_logits(kVocabSize), with_new_seed(row), {{30, 100}, {32, 50}},
              random_counts(kVocabSize));
    batch.add(random_logits(kVocabSize), {.temperature = row.temperature, .mask = nothing});
  }
  const std::vector<std::int32_t> tokens = batch.run_and_check();
  EXPECT_EQ(tokens[0], 32);
  EXPECT_EQ(tokens[1], kNoToken);
}

TEST_P(SampleTest, PenaltiesFollowTheBiasesAndCountTheDrafts) {
  constexpr int kFewTokens = 41;
  const std::vector<SampleRow> penalties = {
      {},
      {.repetition_penalty = 1.7F},
      {.repetition_penalty = 0.6F},
      {.presence_penalty = 1.5F},
      {.frequency_penalty = -0.4F},
      {.repetition_penalty = 1.3F, .presence_penalty = -0.5F, .frequency_penalty = 0.9F}};
  SampleBatch batch(bench(), kFewTokens);
  for (SampleRow row : penalties) {
    for (int draw = 0; draw < kDraws; ++draw) {
      row.temperature = draw % 2;
      row.top_k = draw % 3;
      row.top_logprobs = 1;
      std::vector<float> logits = random_logits(kFewTokens, 1);
      // Negative logits are multiplied rather than divided.
      for (float& logit : logits) logit -= draw < kDraws / 2 ? 0 : 4;
      // The drafts repeat the likeliest few tokens, where their penalties decide.
      const std::vector<std::int32_t> ranking = rank_tokens(logits);
      std::vector<std::int32_t> drafts(random().chance(0.5) ? random().integer(1, kMostDrafts) : 0);
      for (std::int32_t& draft : drafts) draft = ranking[random().integer(0, 3)];
      batch.add(logits, with_new_seed(row), {{draw, 2}}, random_counts(kFewTokens), drafts);
    }
  }
  batch.run_and_check();
}

TEST_P(SampleTest, ABanEndsAtItsPosition) {
  SampleBatch batch(bench(), kVocabSize);
  for (const std::int32_t end : {kDrawPosition, kDrawPosition + 1}) {
    batch.add(random_logits(kVocabSize), {}, {{7, 100, end}, {8, 50}});
  }
  EXPECT_EQ(batch.run_and_check(), (std::vector{7, 8}));
}

TEST_P(SampleTest, PenalizesAllOfALargeVocabulary) {
  constexpr int kManyTokens = 50'257;
  SampleBatch batch(bench(), kManyTokens);
  for (SampleRow row : kEachMode) {
    row.repetition_penalty = 1.2F;
    row.frequency_penalty = 0.5F;
    batch.add(random_logits(kManyTokens), with_new_seed(row), {}, random_counts(kManyTokens));
  }
  batch.run_and_check();
}

TEST_P(SampleTest, ARowWithoutAFiniteMaximumGivesNoTokenAndDisturbsNoOther) {
  SampleBatch batch(bench(), kVocabSize);
  for (SampleRow row : kEachMode) {
    row.top_logprobs = 3;
    row.presence_penalty = 1;
    for (const float bad : {std::nanf(""), -std::nanf(""), kInfinity, -kInfinity}) {
      for (const int token : {0, 517, kVocabSize - 1}) {
        std::vector<float> logits = random_logits(kVocabSize);
        logits[token] = bad;
        batch.add(logits, with_new_seed(row));
      }
      batch.add(std::vector(kVocabSize, bad), row);
    }
    std::vector one_left(kVocabSize, -kInfinity);
    one_left[900] = -3;
    batch.add(one_left, row);
    batch.add(one_left, row, {{900, -kInfinity}});
  }
  batch.run_and_check();
}

TEST_P(SampleTest, ARowWithoutAFiniteMaximumScoresNoToken) {
  SampleBatch batch(bench(), kVocabSize);
  const SampleRow row = {.scored_token = 400, .top_logprobs = 1};
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
    std::vector<float> logits = random_logits(kVocabSize);
    logits[517] = bad;
    batch.add(logits, row);
    batch.add(std::vector(kVocabSize, bad), row);
  }
  batch.run_and_check();
}

TEST_P(SampleTest, ReportsLogprobsOfTheModelsOwnLogits) {
  for (const int vocab_size : {3, kVocabSize, 50'257}) {
    SampleBatch batch(bench(), vocab_size);
    for (const int alternatives : {0, 1, 5, kSomeAlternatives}) {
      const float spread = alternatives == 5 ? 100 : 3;
      batch.add(random_logits(vocab_size, spread),
                with_new_seed({.top_logprobs = alternatives, .top_k = 2, .temperature = 0.02F}));
    }
    std::vector<float> rising = random_logits(vocab_size);
    std::ranges::sort(rising);
    batch.add(rising, {.top_logprobs = kSomeAlternatives});
    batch.run_and_check();
  }
}

TEST_P(SampleTest, ListsAnyNumberOfAlternatives) {
  for (const int vocab_size : {kVocabSize, 20'000}) {
    SampleBatch batch(bench(), vocab_size);
    // A GPU takes another path above 128.
    for (const int alternatives : {100, 128, 129, 1000, vocab_size - 1, vocab_size}) {
      batch.add(random_logits(vocab_size), {.top_logprobs = alternatives});
      batch.add(tied_logits(vocab_size), {.top_logprobs = alternatives});
      std::vector few_left(vocab_size, -kInfinity);
      few_left[700] = few_left[900] = 1;
      batch.add(few_left, {.scored_token = 3, .top_logprobs = alternatives});
    }
    batch.run_and_check();
  }
}

TEST_P(SampleTest, ReportsWhatTheLogprobsModeAsksFor) {
  for (const LogprobsMode mode : kEachLogprobsMode) {
    SampleBatch all(bench(), kVocabSize, mode);
    for (const SampleRow& settings : kEachMode) {
      // A GPU takes another path for few rows.
      SampleBatch few(bench(), kVocabSize, mode);
      for (SampleBatch* batch : {&all, &few}) {
        for (const int alternatives : {-1, 0, kSomeAlternatives, kVocabSize}) {
          SampleRow row = with_new_seed(settings);
          row.top_logprobs = alternatives;
          batch->add(random_logits(kVocabSize), row);
          batch->add(tied_logits(kVocabSize), row);
          row.mask = batch->add_mask({1, 5, 8, 9, 33, 64, 100, 400, 517, kVocabSize - 1});
          batch->add(random_logits(kVocabSize), row);
          row.repetition_penalty = 1.3F;
          row.frequency_penalty = 0.5F;
          if (alternatives >= 0) row.scored_token = random().chance(0.5) ? 8 : -1;
          batch->add(random_logits(kVocabSize), row, {{8, 4}, {9, -kInfinity}},
                     random_counts(kVocabSize), {5, 8});
        }
      }
      few.run_and_check();
    }
    all.run_and_check();
  }
}

TEST_P(SampleTest, ATokenThatCannotWinKeepsItsProcessedLogprob) {
  constexpr int kManyTokens = 50'257;
  SampleBatch batch(bench(), kManyTokens, {.is_processed = true});
  for (SampleRow row : {SampleRow{}, SampleRow{.top_k = 300}, SampleRow{.min_p = 1e-30F},
                        SampleRow{.top_k = 40'000, .min_p = 1e-20F}, SampleRow{.top_p = 0.9F}}) {
    row.temperature = 0.125F;
    row.top_logprobs = 400;
    batch.add(random_logits(kManyTokens), with_new_seed(row));
    std::vector<float> logits = tied_logits(kManyTokens);
    logits[77] = 9;
    batch.add(logits, with_new_seed(row));
  }
  batch.run_and_check();
}

TEST_P(SampleTest, AScoredTokenChangesNoState) {
  SampleBatch batch(bench(), kVocabSize);
  for (const int token : {0, 400, kVocabSize - 1}) {
    for (const int alternatives : {0, 4}) {
      batch.add(random_logits(kVocabSize),
                {.scored_token = token, .top_logprobs = alternatives, .presence_penalty = 1}, {},
                random_counts(kVocabSize));
      batch.add(random_logits(kVocabSize), {.presence_penalty = 1});
    }
  }
  batch.run_and_check();
}

TEST_P(SampleTest, DrawsHaveTheRightDistribution) {
  constexpr int kTokens = 24;
  constexpr int kSamples = 4000;
  const std::vector<float> logits = random_logits(kTokens, 0.7F);
  for (SampleRow row : {SampleRow{.temperature = 0.9F},
                        SampleRow{.top_k = 15, .temperature = 1.4F, .top_p = 0.8F}}) {
    SampleBatch batch(bench(), kTokens);
    for (int choice = 0; choice < kSamples; ++choice) {
      row.seed = random_bits(5, choice);
      batch.add(logits, row);
    }
    const std::vector<std::int32_t> tokens = batch.run();
    const std::vector<double> chances = kept_probabilities(logits, row);
    double chi_square = 0;
    double freedom = -1;
    std::int64_t kept_draws = 0;
    for (int token = 0; token < kTokens; ++token) {
      if (chances[token] == 0) continue;
      const std::int64_t drawn = std::ranges::count(tokens, token);
      chi_square += std::pow(drawn - chances[token] * kSamples, 2) / (chances[token] * kSamples);
      ++freedom;
      kept_draws += drawn;
    }
    EXPECT_EQ(kept_draws, kSamples);
    EXPECT_LT(chi_square, freedom + 4 * std::sqrt(2 * freedom)) << "four deviations over the mean";
  }
}

SAILFIN_ON_ALL_BACKENDS(SampleTest);

}  // namespace
}  // namespace sailfin::harness
