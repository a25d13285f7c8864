#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/quantized_forms.h"

namespace sailfin::harness {
namespace {

const std::vector<int> kEveryRowCount = {1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 64, 65, 128, 129, 257};
const std::vector<int> kSomeRowCounts = {1, 2, 9, 33, 150};

double mean_square(const std::vector<float>& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / std::ssize(values);
}

class QuantizedLinearTest : public QuantizedTest {
 protected:
  /// Runs every case on one form.
  void check_form(const Form& form) {
    form_ = form;
    check({.parts = {256}, .columns = 384}, kEveryRowCount);
    check({.parts = {72}, .columns = 256}, {1000, 8192});
    check({.parts = {136, 24, 24}, .columns = 576, .has_bias = true}, kSomeRowCounts);
    check({.parts = {168, 168}, .columns = 160, .activation = ActivationFn::kSwiGlu},
          kSomeRowCounts);
    check({.parts = {8, 8}, .columns = 32, .has_bias = true, .activation = ActivationFn::kSwiGlu},
          kSomeRowCounts);
    check({.parts = {24}, .columns = 8960, .has_bias = true}, {1, 3, 17, 150});
    check({.parts = {1003}, .columns = 128, .gives_float32 = true}, {1, 17});
    check({.parts = {576}, .columns = 1536}, {1, 16, 70});
    check({.parts = {4360, 4360}, .columns = 144, .activation = ActivationFn::kSwiGlu},
          {1, 30, 60, 600});
    check_after_norm();
    check_nan_row();
    check_random_codes();
    if (!bench().takes_any_shape()) return;
    check({.parts = {33, 5, 5}, .columns = 147, .has_bias = true}, kSomeRowCounts);
    check({.parts = {1}, .columns = 1}, kSomeRowCounts);
  }

 private:
  void check_nan_row() {
    SCOPED_TRACE("a row of NaN");
    const QuantizedLayer layer = make_layer({.parts = {72}, .columns = 256});
    for (const int rows : {2, 35}) {
      HostMatrix input = make_input(rows, 256);
      std::fill_n(input.row(1), input.columns, std::numeric_limits<float>::quiet_NaN());
      const Context context = context_for(*layer.weight, rows);
      compare(layer, input, multiply(context, *layer.weight, input, output_type(layer.shape)), 1);
    }
  }

  /// With zero points all over the range, the weights' mean square is twice that of the codes.
  void check_random_codes() {
    SCOPED_TRACE("random codes");
    constexpr int kColumns = 256;
    const WeightSource source = make_source({.parts = {64, 64}, .columns = kColumns});
    const auto weight = bench().ops().pack_weight(bench().stream(), source);
    HostMatrix identity(kColumns, kColumns);
    for (int i = 0; i < kColumns; ++i) identity.row(i)[i] = 1;
    const std::vector<float> values =
        multiply(context_for(*weight, kColumns), *weight, identity, bench().activation_type())
            .values;
    const double expected = mean_square(source.quantized->scales) *
                            (form_.has_zero_points ? 2 : 1) *
                            std::pow(typical_value(form_.coding), 2);
    EXPECT_NEAR(mean_square(values) / expected, 1, 0.25);
  }

  /// Rows with the same root mean square stay as they are under a norm with that scale.
  void check_after_norm() {
    SCOPED_TRACE("an input that the norm prepared");
    for (const int columns : {256, 8320}) {
      const QuantizedLayer layer = make_layer({.parts = {40}, .columns = columns});
      const HostMatrix first = make_input(1, columns);
      HostMatrix input(3, columns);
      for (std::int64_t row = 0; row < input.rows; ++row) {
        std::rotate_copy(first.row(0), first.row(0) + 32 * row, first.row(1), input.row(row));
      }
      const float scale = std::sqrt(mean_square(first.values));
      const DType type = bench().activation_type();
      const Activation normed(bench().poisoned(input.rows, columns, type),
                              layer.weight->input_format());
      const Matrix output = bench().poisoned(input.rows, layer.weight->outputs(), type);
      const Context context = context_for(*layer.weight, input.rows);
      bench().ops().add_norm(context, {.residual = bench().upload(input, type),
                                       .norm = {bench().upload(std::vector(columns, scale)), 0},
                                       .output = normed});
      bench().ops().linear(context, {normed, layer.weight.get(), output});
      compare(layer, input, bench().download(output));
    }
  }
};

TEST_P(QuantizedLinearTest, Int4InGroupsOf128) { check_form(kInt4InGroupsOf128); }

TEST_P(QuantizedLinearTest, Int4InGroupsOf32WithZeroPoints) {
  check_form(kInt4InGroupsOf32WithZeroPoints);
}

TEST_P(QuantizedLinearTest, Int4InGroupsOf128WithZeroPoints) {
  check_form({.group_size = 128, .has_zero_points = true});
}

TEST_P(QuantizedLinearTest, Int4InActOrder) { check_form(kInt4InActOrder); }

TEST_P(QuantizedLinearTest, Int4ByChannel) { check_form(kInt4ByChannel); }

TEST_P(QuantizedLinearTest, Int8ByChannel) { check_form(kInt8ByChannel); }

TEST_P(QuantizedLinearTest, Int8InActOrderWithZeroPoints) {
  check_form(kInt8InActOrderWithZeroPoints);
}

TEST_P(QuantizedLinearTest, Fp8WithUnroundedInputs) { check_form(kFp8WithUnroundedInputs); }

TEST_P(QuantizedLinearTest, Fp8ByTensorWithStaticInputs) {
  check_form(kFp8ByTensorWithStaticInputs);
}

TEST_P(QuantizedLinearTest, Fp8ByChannelAndToken) { check_form(kFp8ByChannelAndToken); }

TEST_P(QuantizedLinearTest, Fp8InBlocks) { check_form(kFp8InBlocks); }

TEST_P(QuantizedLinearTest, Mxfp8) { check_form(kMxfp8); }

TEST_P(QuantizedLinearTest, Mxfp4) { check_form(kMxfp4); }

TEST_P(QuantizedLinearTest, Int4InGroupsOf48) { check_form(kInt4InGroupsOf48); }

TEST_P(QuantizedLinearTest, Fp8InGroupsThatRowsDoNotShare) {
  check_form(kFp8InGroupsThatRowsDoNotShare);
}

TEST_P(QuantizedLinearTest, ClampsTheGateAndTheUpValue) {
  for (const Form& form :
       {kInt4InGroupsOf128, kFp8ByChannelAndToken, kFp8InBlocks, kMxfp8, kMxfp4}) {
    form_ = form;
    for (const int columns : {256, 2048}) {
      check({.parts = {168, 168},
             .columns = columns,
             .activation = ActivationFn::kSwiGlu,
             .gating = kTightGating},
            {1, 9, 150, 600});
    }
  }
}

TEST_P(QuantizedLinearTest, PaddingColumnsAddNothing) {
  for (const Form& form : kFormsThatTakePadding) {
    form_ = form;
    check({.parts = {72}, .columns = 8, .padding = 24}, kSomeRowCounts);
    check({.parts = {72}, .columns = 128, .has_bias = true, .padding = 48}, kEveryRowCount);
    check({.parts = {24}, .columns = 4096, .padding = 1648}, {1, 3, 17, 150});
    if (bench().takes_any_shape()) check({.parts = {33}, .columns = 37, .padding = 27}, {1, 9});
  }
}

TEST_P(QuantizedLinearTest, GroupsThatAShareHasCut) {
  for (Form form : {kInt4InGroupsOf128, kFp8InBlocks, kMxfp8, kMxfp4}) {
    for (const int group_size : {16, 64, 96}) {
      form.group_size = group_size;
      form_ = form;
      for (const int columns : {8, 16, 200, 208}) {
        check({.parts = {72}, .columns = columns}, {1, 9, 150});
      }
    }
  }
}

TEST_P(QuantizedLinearTest, AGateThatRoundsForItsReaderChangesNothing) {
  // The skinny GEMM would not round a plain input.
  also_tune("skinny_mib=0");
  form_ = {.coding = Coding::kE4M3, .input = InputScheme::kFp8Static};
  const QuantizedLayer gate =
      make_layer({.parts = {336, 336}, .columns = 2048, .activation = ActivationFn::kSwiGlu});
  const QuantizedLayer down = make_layer({.parts = {72}, .columns = 336});
  const DType type = bench().activation_type();
  const Context context = context_for(*gate.weight, 600);
  for (const int rows : {1, 9, 33, 150, 600}) {
    const Matrix input = bench().upload(make_input(rows, 2048), type);
    const auto run = [&](const ActivationFormat& format) {
      const Activation gated(bench().poisoned(rows, 336, type), format);
      const Matrix output = bench().poisoned(rows, 72, type);
      bench().ops().linear(context, {input, gate.weight.get(), gated});
      bench().ops().linear(context, {gated, down.weight.get(), output});
      return bench().download(output).values;
    };
    EXPECT_TRUE(run(gate.weight->output_format_for(*down.weight)) == run({})) << rows << " rows";
  }
}

TEST_P(QuantizedLinearTest, IsRightWhenBlocksClaimTheirTiles) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only on Hopper do they";
  bench().contend();
  tune("cublas=0");
  for (const Form& form : {Form{.group_size = 128},
                           Form{.coding = Coding::kE4M3, .input = InputScheme::kFp8PerToken}}) {
    form_ = form;
    check({.parts = {520, 520}, .columns = 2048, .activation = ActivationFn::kSwiGlu}, {128, 700});
  }
}

TEST_P(QuantizedLinearTest, IsRightInEveryFormOfLaunch) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only Hopper has several";
  const auto check_launch = [&](const std::string& launch, const std::vector<int>& row_counts) {
    SCOPED_TRACE(launch);
    tune("cublas=0,skinny_mib=0," + launch);
    check({.parts = {328}, .columns = 2192, .has_bias = true}, row_counts);
    check({.parts = {200, 200}, .columns = 2048, .activation = ActivationFn::kSwiGlu}, row_counts);
  };
  for (const Form& form :
       {Form{.group_size = 128}, Form{.coding = Coding::kE4M3, .input = InputScheme::kFp8PerToken},
        Form{.coding = Coding::kE4M3,
             .group_size = 128,
             .block_rows = 128,
             .input = InputScheme::kFp8Per128}}) {
    form_ = form;
    for (const char* launch : {"gemm_rows=48,gemm_split=1,gemm_pair=1,gemm_boxes=2",
                               "gemm_rows=112,gemm_split=1,gemm_pair=2,gemm_boxes=1",
                               "gemm_rows=128,gemm_split=3,gemm_pair=2,gemm_meet=0",
                               "gemm_rows=96,gemm_split=4,gemm_pair=1,gemm_meet=1"}) {
      check_launch(launch, {3, 24, 50, 90, 128, 180, 300});
    }
  }
  form_ = {.group_size = 64, .has_zero_points = true};
  for (const char* launch :
       {"gemm_rows=224,gemm_split=1,gemm_pair=1",
        "gemm_rows=256,gemm_split=4,gemm_pair=2,gemm_meet=1",
        "gemm_rows=48,gemm_slices=4,gemm_boxes=4,gemm_split=1",
        "gemm_rows=64,gemm_slices=4,gemm_boxes=4,gemm_split=2,gemm_meet=0,gemm_pair=2",
        "gemm_rows=96,gemm_slices=2,gemm_split=3,gemm_meet=1"}) {
    check_launch(launch, {1, 9, 24, 64});
  }
}

TEST_P(QuantizedLinearTest, IsRightInEveryFormOfSkinnyLaunch) {
  if (!GetParam().device.starts_with("cuda")) GTEST_SKIP() << "only a GPU has them";
  for (const char* launch :
       {"skinny_items=99,skinny_strips=5", "skinny_items=3,skinny_strips=2", "skinny_items=1"}) {
    SCOPED_TRACE(launch);
    also_tune(std::string("skinny_tokens=99,") + launch);
    for (const Form& form : {kInt4InActOrder, kFp8InBlocks, kFp8ByChannelAndToken, kMxfp4}) {
      form_ = form;
      check({.parts = {4408}, .columns = 400, .has_bias = true}, {1, 7, 19});
      check({.parts = {200, 200}, .columns = 1168, .activation = ActivationFn::kSwiGlu}, {2, 9});
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(QuantizedLinearTest);

}  // namespace
}  // namespace sailfin::harness
