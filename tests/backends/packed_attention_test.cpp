#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/harness.h"
#include "core/range.h"

namespace sailfin::harness {
namespace {

struct PackedCase {
  PackedHeads heads = {2, 2, 64};
  std::vector<int> lengths = {5, 1, 64, 129, 17, 256, 385};
  bool is_causal = false;
  /// Zero means head_dim^-0.5.
  float scale = 0;
  /// A sequence that is all NaN, or -1.
  int faulty = -1;
};

class PackedAttentionTest : public OpTest {
 protected:
  void check(const PackedCase& test) {
    const auto [query_heads, kv_heads, head_dim] = test.heads;
    std::vector<std::int32_t> starts = {0};
    for (const int length : test.lengths) starts.push_back(starts.back() + length);
    const DType type = bench().activation_type();
    HostMatrix qkv =
        random().matrix(starts.back(), (query_heads + 2L * kv_heads) * head_dim, type, 2);
    if (test.faulty >= 0)
      std::fill(qkv.row(starts[test.faulty]), qkv.row(starts[test.faulty + 1]), NAN);
    PackedAttentionArgs args = {
        .qkv = bench().upload(qkv, type),
        .heads = test.heads,
        .sequences = {bench().upload(starts), static_cast<int>(test.lengths.size())},
        .scale = test.scale > 0 ? test.scale : 1 / std::sqrt(static_cast<float>(head_dim)),
        .is_causal = test.is_causal};

    const std::vector<std::string> tunings = {"packed_groups=0", "packed_groups=2",
                                              "packed_groups=3"};
    for (const std::string& tuning :
         bench().takes_any_shape() ? std::vector<std::string>{""} : tunings) {
      SCOPED_TRACE(::testing::Message()
                   << "heads of " << head_dim << ", causal " << test.is_causal << ", " << tuning);
      tune(tuning);
      args.output = bench().poisoned(qkv.rows, std::int64_t{query_heads} * head_dim, type);
      bench().ops().packed_attention(bench().context(), args);
      const HostMatrix output = bench().download(args.output);
      const int lost = test.faulty >= 0 ? test.lengths[test.faulty] : 0;
      EXPECT_EQ(count_finite(output.values), (output.rows - lost) * output.columns);
      Comparison comparison;
      for (int sequence = 0; sequence < args.sequences.count; ++sequence) {
        if (sequence == test.faulty) continue;
        const int first = starts[sequence];
        const int end = starts[sequence + 1];
        const int stride = 1 + (end - first) * static_cast<int>(qkv.rows) / kReferenceBudget;
        for (int row = end - 1; row >= first; row -= stride) {
          compare(comparison, args, qkv, output, row,
                  {first, (test.is_causal ? row + 1 : end) - first});
        }
      }
    }
  }

 private:
  /// Beyond so many scores, the reference takes a sample of the rows.
  static constexpr int kReferenceBudget = 40'000;

  void compare(Comparison& comparison, const PackedAttentionArgs& args, const HostMatrix& qkv,
               const HostMatrix& output, int row, Range keys) {
    const auto [query_heads, kv_heads, head_dim] = args.heads;
    const std::int64_t head = random().integer(0, query_heads - 1);
    const std::int64_t key_column = (query_heads + head / (query_heads / kv_heads)) * head_dim;
    const float* query = qkv.row(row) + head * head_dim;
    std::vector<double> weights;
    for (std::int64_t key = keys.first; key < keys.end(); ++key) {
      weights.push_back(
          args.scale * std::inner_product(query, query + head_dim, qkv.row(key) + key_column, 0.0));
    }
    const double largest = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - largest);
    const double total = std::reduce(weights.begin(), weights.end());
    // Weights are rounded to the type, and an error of a score is a relative one of its weight.
    const double relative_error = 2 * unit_roundoff(args.qkv.type) +
                                  summation_error(keys.count, 1) +
                                  2 * summation_error(head_dim, args.scale * head_dim);
    for (int i = 0; i < head_dim; ++i) {
      double sum = 0;
      double magnitude = 0;
      for (std::int64_t key = 0; key < keys.count; ++key) {
        const double term =
            weights[key] / total *
            qkv.row(keys.first + key)[key_column + std::int64_t{kv_heads} * head_dim + i];
        sum += term;
        magnitude += std::abs(term);
      }
      comparison.check(output, row, head * head_dim + i,
                       {sum, relative_error * magnitude + smallest_step(args.qkv.type)});
    }
  }
};

TEST_P(PackedAttentionTest, AttendsWithinRaggedSequencesAtEveryWidth) {
  for (const int head_dim : {16, 32, 48, 64, 72, 80, 96, 128}) check({.heads = {3, 3, head_dim}});
}

TEST_P(PackedAttentionTest, HidesLaterRowsAndSharesKeysAmongHeads) {
  for (const int head_dim : {32, 64, 72, 128})
    check({.heads = {4, 2, head_dim}, .is_causal = true});
}

TEST_P(PackedAttentionTest, TakesLongSequences) {
  check({.heads = {2, 2, 72}, .lengths = {2500, 7, 1152}});
  check({.heads = {2, 1, 128}, .lengths = {1153, 1024}, .is_causal = true});
}

TEST_P(PackedAttentionTest, TakesManyShortSequencesOnFewMultiprocessors) {
  bench().contend();
  PackedCase test = {.lengths = std::vector<int>(100)};
  for (int& length : test.lengths) length = random().integer(1, 200);
  check(test);
}

TEST_P(PackedAttentionTest, TakesAnyScale) { check({.heads = {2, 2, 72}, .scale = 1}); }

TEST_P(PackedAttentionTest, KeepsNanWithinItsSequence) {
  for (const bool is_causal : {false, true})
    check({.heads = {2, 2, 72}, .is_causal = is_causal, .faulty = 4});
}

SAILFIN_ON_ALL_BACKENDS(PackedAttentionTest);

}  // namespace
}  // namespace sailfin::harness
