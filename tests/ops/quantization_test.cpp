#include "ops/quantization.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

namespace sailfin {
namespace {

ScaleType type_of(const std::vector<float>& scales, DType preferred = DType::kFloat16) {
  return narrowest_scale_type(scales, preferred);
}

TEST(QuantizationTest, ScalesGetTheNarrowestTypeThatHoldsThemAll) {
  EXPECT_EQ(type_of({0x1p-127F, 1, 0x1p127F}), ScaleType::kPowerOfTwo);
  EXPECT_EQ(type_of({1, -1}), ScaleType::kFloat16);
  EXPECT_EQ(type_of({1, 0}), ScaleType::kFloat16);
  EXPECT_EQ(type_of({0x3p-24F, 0x1.004p0F, 65504}, DType::kBFloat16), ScaleType::kFloat16);
  EXPECT_EQ(type_of({0x3p-25F}), ScaleType::kBFloat16);
  EXPECT_EQ(type_of({0x3p15F}), ScaleType::kBFloat16);
  EXPECT_EQ(type_of({0x1.004p0F, 0x3p15F}), ScaleType::kFloat32);
  EXPECT_EQ(type_of({0x1.002p0F}), ScaleType::kFloat32);
}

TEST(QuantizationTest, TheModelsTypeWinsATie) {
  EXPECT_EQ(type_of({3}, DType::kFloat16), ScaleType::kFloat16);
  EXPECT_EQ(type_of({3}, DType::kBFloat16), ScaleType::kBFloat16);
}

TEST(QuantizationTest, ARowComesBackInTheOrderOfTheInput) {
  const auto codes = std::make_shared<std::array<std::uint8_t, 4>>(
      std::array<std::uint8_t, 4>{0x00, 0x00, 0x21, 0x0F});
  const QuantizedWeight weight = {.codes = CodeRows({codes, codes->data()}),
                                  .group_size = 3,
                                  .scales = {1, 0.5},
                                  .zero_points = {0, 2},
                                  .permutation = {2, 0, 1}};
  std::array<float, 3> values = {};
  dequantize_row(weight, 1, values);
  EXPECT_THAT(values, ::testing::ElementsAre(0, 6.5, -0.5));
}

}  // namespace
}  // namespace sailfin
