// The ops that encoders and vision towers have beside attention.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

enum class NormPlace : std::uint8_t { kBefore, kAfter, kNowhere };

class PackedRowsTest : public OpTest {
 protected:
  DType type() { return bench().activation_type(); }

  void check_norm(int width, NormPlace place, bool has_partial = true, float mean = 0) {
    SCOPED_TRACE(width);
    constexpr int kRows = 7;
    constexpr float kEpsilon = 1e-3F;
    HostMatrix residual = random().matrix(kRows, width, type());
    for (float& value : residual.values) value += mean;
    round_to(type(), residual.values);
    const HostMatrix partial = random().matrix(kRows, width, type(), has_partial ? 1 : 0);
    const HostMatrix scale = random().matrix(1, width, DType::kFloat32, 2);
    const HostMatrix bias = random().matrix(1, width, DType::kFloat32, has_partial ? 1 : 0);
    AddLayerNormArgs args = {.partial = has_partial ? bench().upload(partial, type()) : Matrix(),
                             .residual = bench().upload(residual, type())};
    if (place != NormPlace::kNowhere) {
      args.norm = {bench().upload(scale.values),
                   has_partial ? bench().upload(bias.values) : nullptr, kEpsilon};
      args.output =
          place == NormPlace::kAfter ? args.residual : bench().poisoned(kRows, width, type());
    }
    bench().ops().add_layer_norm(bench().context(), args);

    const HostMatrix sums = bench().download(args.residual);
    const HostMatrix output = place == NormPlace::kNowhere ? sums : bench().download(args.output);
    Comparison comparison;
    for (int row = 0; row < kRows; ++row) {
      const auto sum = [&](int i) { return double{residual.row(row)[i]} + partial.row(row)[i]; };
      double average = 0;
      double variance = 0;
      for (int i = 0; i < width; ++i) average += sum(i) / width;
      for (int i = 0; i < width; ++i) variance += std::pow(sum(i) - average, 2) / width;
      for (int i = 0; i < width; ++i) {
        if (place != NormPlace::kAfter)
          comparison.check(sums, row, i, {sum(i), rounding_error(type(), sum(i))});
        if (place == NormPlace::kNowhere) continue;
        const double gain = scale.values[i] / std::sqrt(variance + kEpsilon);
        const double value = (sum(i) - average) * gain + bias.values[i];
        const double error = summation_error(width, std::abs(gain) * (mean + 2) + 1);
        comparison.check(output, row, i, {value, error + rounding_error(type(), value)});
      }
    }
  }

  void check_gelu(Gelu gelu, int rows, bool has_bias) {
    SCOPED_TRACE(::testing::Message() << rows << " rows, bias " << has_bias);
    constexpr int kColumns = 64;
    constexpr int kOutputs = 136;
    const HostMatrix values = random().matrix(kOutputs, kColumns, bench().type());
    const HostMatrix bias = random().matrix(1, kOutputs, bench().type(), has_bias ? 1 : 0);
    const auto weight = bench().ops().pack_weight(
        bench().stream(), {.parts = {{.data = values.values.data(), .rows = kOutputs}},
                           .columns = kColumns,
                           .bias = has_bias ? bias.values : std::vector<float>(),
                           .type = bench().type()});
    const HostMatrix input = random().matrix(rows, kColumns, type());
    const LinearGeluArgs args = {bench().upload(input, type()), weight.get(), gelu,
                                 bench().poisoned(rows, kOutputs, type())};
    bench().ops().linear_gelu(bench().context({.limits = {rows, 1}, .widest_layer = kOutputs}),
                              args);

    const HostMatrix output = bench().download(args.output);
    // cuBLASLt's tanh is the hardware's, which has 11 bits.
    const double share_error =
        gelu == Gelu::kTanh && !bench().takes_any_shape() ? 0x1p-11 : 0x1p-22;
    constexpr double kSteepestSlope = 1.13;
    Comparison comparison;
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < kOutputs; ++column) {
        double sum = 0;
        for (int i = 0; i < kColumns; ++i) sum += double{input.row(row)[i]} * values.row(column)[i];
        const double x = sum + bias.values[column];
        const double odd =
            gelu == Gelu::kErf
                ? std::erf(x / std::numbers::sqrt2)
                : std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
        const double value = x * (1 + odd) / 2;
        const double error = summation_error(kColumns, kColumns / 4.0) +
                             rounding_error(type(), sum) + rounding_error(type(), x);
        comparison.check(output, row, column,
                         {value, kSteepestSlope * error + share_error * std::abs(x) +
                                     rounding_error(type(), value)});
      }
    }
  }

  void check_rotation(const PackedHeads& heads, bool has_norms) {
    SCOPED_TRACE(heads.head_dim);
    constexpr int kRows = 9;
    constexpr float kEpsilon = 1e-2F;
    const int width = heads.head_dim;
    const int all_heads = heads.query_heads + 2 * heads.kv_heads;
    const HostMatrix qkv = random().matrix(kRows, std::int64_t{all_heads} * width, type());
    const HostMatrix table = random().matrix(kRows, width, DType::kFloat32);
    const HostMatrix scales = random().matrix(3, width, DType::kFloat32, 2);
    const std::vector<std::int32_t> positions = random().permutation(kRows);
    const float* all_scales = bench().upload(scales.values);
    const auto norm = [&](std::int64_t part) {
      return has_norms ? RmsNorm{all_scales + part * width, kEpsilon} : RmsNorm();
    };
    const RotateHeadsArgs args = {bench().upload(qkv, type()),
                                  heads,
                                  norm(0),
                                  norm(1),
                                  norm(2),
                                  bench().upload(table.values),
                                  has_norms ? bench().upload(positions) : nullptr};
    bench().ops().rotate_heads(bench().context(), args);

    const HostMatrix output = bench().download(args.qkv);
    Comparison comparison;
    for (int row = 0; row < kRows; ++row) {
      const float* angles = table.row(has_norms ? positions[row] : row);
      for (std::int64_t head = 0; head < all_heads; ++head) {
        const std::int64_t part =
            head < heads.query_heads ? 0 : 1 + (head - heads.query_heads) / heads.kv_heads;
        const float* values = qkv.row(row) + head * width;
        double mean_square = kEpsilon;
        for (int i = 0; i < width; ++i) mean_square += double{values[i]} * values[i] / width;
        const auto normed = [&](int i) {
          return values[i] * (has_norms ? scales.row(part)[i] / std::sqrt(mean_square) : 1);
        };
        for (int i = 0; i < width; ++i) {
          const int angle = i % (width / 2);
          const double other = i == angle ? -normed(i + width / 2) : normed(angle);
          const double value =
              part == 2 ? normed(i) : normed(i) * angles[angle] + other * angles[width / 2 + angle];
          const double error = summation_error(width, std::abs(normed(i)) + std::abs(other));
          comparison.check(output, row, head * width + i,
                           {value, error + rounding_error(type(), value)});
        }
      }
    }
  }

  void check_pooling(Pooling pooling, const std::vector<std::int32_t>& skipped, DType output_type) {
    constexpr int kWidth = 136;
    const std::vector<std::int32_t> starts = {0, 1, 8, 200, 217};
    const HostMatrix input = random().matrix(starts.back(), kWidth, type());
    const PoolRowsArgs args = {bench().upload(input, type()),
                               {bench().upload(starts), 4},
                               skipped.empty() ? nullptr : bench().upload(skipped),
                               pooling,
                               bench().poisoned(4, kWidth, output_type)};
    bench().ops().pool_rows(bench().context(), args);
    const HostMatrix output = bench().download(args.output);
    Comparison comparison;
    for (int sequence = 0; sequence < output.rows; ++sequence) {
      const int first = starts[sequence] + (skipped.empty() ? 0 : skipped[sequence]);
      const int count = starts[sequence + 1] - first;
      for (int column = 0; column < kWidth; ++column) {
        double value = input.row(pooling == Pooling::kLast ? first + count - 1 : first)[column];
        for (int row = first + 1; row < first + count; ++row) {
          if (pooling == Pooling::kMean) value += input.row(row)[column];
          if (pooling == Pooling::kMax) value = std::max<double>(value, input.row(row)[column]);
        }
        const double mean = value / count;
        comparison.check(
            output, sequence, column,
            pooling == Pooling::kMean
                ? Expected{mean, summation_error(count, 1) + rounding_error(output_type, mean)}
                : Expected{value, 0});
      }
    }
  }
};

TEST_P(PackedRowsTest, AddsThenStandardizesBeforeOrAfterASublayer) {
  for (const int width : {8, 72, 384, 1152, 4608, 16384}) {
    for (const NormPlace place : {NormPlace::kBefore, NormPlace::kAfter, NormPlace::kNowhere})
      check_norm(width, place);
  }
}

TEST_P(PackedRowsTest, StandardizesWithoutAPartialOrABias) {
  check_norm(768, NormPlace::kBefore, false);
}

TEST_P(PackedRowsTest, ALargeMeanDoesNotSwampTheVariance) {
  check_norm(776, NormPlace::kAfter, true, 100);
}

TEST_P(PackedRowsTest, AppliesBothFormsOfGeluAfterAProduct) {
  for (const Gelu gelu : {Gelu::kErf, Gelu::kTanh}) {
    for (const int rows : {1, 33, 301}) check_gelu(gelu, rows, true);
    check_gelu(gelu, 301, false);
  }
}

TEST_P(PackedRowsTest, NormalizesAndRotatesHeadsOfEveryWidth) {
  for (const int head_dim : {16, 64, 72, 128}) {
    check_rotation({3, 1, head_dim}, true);
    check_rotation({16, 16, head_dim}, true);
    check_rotation({16, 8, head_dim}, false);
  }
}

TEST_P(PackedRowsTest, PoolsEachSequence) {
  for (const Pooling pooling : {Pooling::kFirst, Pooling::kLast, Pooling::kMean, Pooling::kMax}) {
    check_pooling(pooling, {}, DType::kFloat32);
    check_pooling(pooling, {0, 6, 3, 1}, type());
  }
}

SAILFIN_ON_ALL_BACKENDS(PackedRowsTest);

}  // namespace
}  // namespace sailfin::harness
