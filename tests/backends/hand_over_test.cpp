// An op refuses a value that it cannot take, and does not read its memory as something else.

#include <gmock/gmock.h>

#include <array>

#include "backends/quantized_layer.h"
#include "backends/sum_leaving_experts.h"
#include "sailfin/error.h"

namespace sailfin::harness {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kRows = 3;
constexpr int kWidth = 128;

class HandOverTest : public QuantizedTest {
 protected:
  Matrix rows() { return bench().poisoned(kRows, kWidth, bench().activation_type()); }

  void multiply(const Weight& weight, const Activation& input, const Activation& output) {
    bench().ops().linear(context_for(weight, kRows), {input, &weight, output});
  }
};

TEST_P(HandOverTest, AGemmRefusesAnInputThatWasQuantizedForAnother) {
  form_ = {.coding = Coding::kInt8};
  const QuantizedLayer int8 = make_layer({.parts = {kWidth}, .columns = kWidth});
  form_ = {.coding = Coding::kE4M3, .input = InputScheme::kFp8Static};
  const QuantizedLayer fp8 = make_layer({.parts = {kWidth}, .columns = kWidth});
  const ActivationFormat other = {.is_fp8 = true, .fixed_scale = bench().poisoned<float>(1)};
  const auto refusal = ThrowsMessage<Error>(ContainsRegex("got activations (in FP8|that were)"));
  EXPECT_THAT([&] { multiply(*int8.weight, {rows(), {.is_fp8 = true}}, rows()); }, refusal);
  EXPECT_THAT([&] { multiply(*fp8.weight, {rows(), other}, rows()); }, refusal);
}

TEST_P(HandOverTest, AGemmWithoutAGateRefusesToQuantizeItsOutput) {
  form_ = {.coding = Coding::kE4M3, .input = InputScheme::kFp8Static};
  const QuantizedLayer layer = make_layer({.parts = {kWidth}, .columns = kWidth});
  EXPECT_EQ(layer.weight->output_format_for(*layer.weight), ActivationFormat());
  const ActivationFormat format = {.is_fp8 = true, .fixed_scale = bench().poisoned<float>(1)};
  EXPECT_THAT([&] { multiply(*layer.weight, rows(), {rows(), format}); },
              ThrowsMessage<Error>(HasSubstr("quantize")));
}

TEST_P(HandOverTest, ANormRefusesAPendingSumThatNoMoeOpLeft) {
  const SumLeavingExperts experts;
  const AddNormArgs args = {Partial(rows(), experts), rows(), {}, rows()};
  EXPECT_THAT([&] { bench().ops().add_norm(bench().context(), args); },
              ThrowsMessage<Error>(HasSubstr("pending sum")));
}

SAILFIN_ON_ALL_BACKENDS(HandOverTest);

TEST(PartialTest, APendingSumIsOnlyThatOfTheSameExpertsAndRows) {
  std::array<float, 4> values = {};
  const Matrix memory = {values.data(), DType::kFloat32, 2, 2};
  const SumLeavingExperts experts;
  const SumLeavingExperts others;
  const Partial sum(memory, experts);
  EXPECT_NO_THROW(sum.check_is(Partial(memory, experts)));
  EXPECT_THROW(sum.check_is(Partial(memory, others)), Error);
  EXPECT_THROW(sum.check_is(Partial(memory.slice(0, 1), experts)), Error);
  EXPECT_THROW(sum.check_is(Partial(memory)), Error);
  EXPECT_THROW(sum.matrix(), Error);
}

}  // namespace
}  // namespace sailfin::harness
