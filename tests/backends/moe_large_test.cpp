// One call whose experts' outputs, [tokens * top_k][hidden], have more than 2^32 values.

#include <algorithm>
#include <cmath>

#include "backends/moe_runner.h"
#include "backends/quantized_forms.h"

namespace sailfin::harness {
namespace {

constexpr int kRows = 131'072;
constexpr int kTopK = 8;
constexpr int kHidden = 4352;
static_assert(std::int64_t{kRows} * kTopK * kHidden > std::int64_t{1} << 32);
/// A prime, so that an offset that wraps around does not land on a copy of the right row.
constexpr int kPeriod = 37;
constexpr int kBandRows = 128;
constexpr int kSampledBands = 14;

class MoeLargeTest : public MoeRunner {
 protected:
  void SetUp() override {
    MoeRunner::SetUp();
    if (IsSkipped()) return;
    if (bench().planner().kind() != DeviceKind::kCuda || bench().type() != DType::kBFloat16) {
      GTEST_SKIP() << "it takes over 10 GB, so it runs on a GPU and in one type";
    }
  }

  void check_layer(const std::optional<Form>& form) {
    const MoeLayer layer =
        make_experts({.experts = {12}, .hidden = kHidden, .intermediate = 32, .form = form});
    const HostRouting routing = {
        .options = {.experts = {12}, .top_k = kTopK, .renormalizes = true}};
    if (context_.workspace == nullptr) {
      context_ = bench().context(needs_of(layer, routing.options, kRows));
    }
    const MoeBatch batch = make_batch(layer, routing, {.rows = kPeriod});
    HostMatrix poison(1, kHidden);
    std::ranges::fill(poison.values, NAN);
    buffers_.clear();
    const MoeArgs args = {.input = repeat(batch.inputs, bench().activation_type()),
                          .logits = repeat(batch.logits, DType::kFloat32),
                          .routing = routing.options,
                          .gate_up = layer.gate_up.get(),
                          .down = layer.down.get(),
                          .output = repeat(poison, bench().activation_type())};
    bench().ops().moe(context_, args);

    const auto expected = expected_tokens(layer, routing, batch, Shared::kNone);
    std::vector<int> bands = {0, kRows - kBandRows};
    for (int i = 0; i < kSampledBands; ++i) bands.push_back(random().integer(0, kRows - kBandRows));
    for (const int first_row : bands) {
      SCOPED_TRACE(::testing::Message() << "counting from row " << first_row);
      const HostMatrix output = bench().download(args.output.matrix().slice(first_row, kBandRows));
      Comparison comparison;
      for (int row = 0; row < kBandRows; ++row) {
        const std::vector<Expected>& token = expected[(first_row + row) % kPeriod];
        for (int i = 0; i < kHidden; ++i) comparison.check(output, row, i, token[i]);
      }
    }
  }

 private:
  /// Fills kRows rows by doubling on the device.
  Matrix repeat(const HostMatrix& period, DType type) {
    Matrix matrix = {nullptr, type, kRows, period.columns};
    matrix.data = buffers_.emplace_back(bench().device().allocate(matrix.bytes())).get();
    bench().overwrite(matrix, period);
    for (std::int64_t done = period.rows; done < kRows; done *= 2) {
      const Matrix next = matrix.slice(done, std::min(done, kRows - done));
      bench().stream().copy(next.data, matrix.data, next.bytes());
    }
    return matrix;
  }

  Context context_;
  std::vector<Buffer> buffers_;
};

TEST_P(MoeLargeTest, IsRightBeyond32BitOffsets) {
  check_layer(std::nullopt);
  // These two need a copy of the input for each expert.
  SCOPED_TRACE("static FP8");
  check_layer(kFp8ByTensorWithStaticInputs);
  SCOPED_TRACE("then act order");
  check_layer(kInt4InActOrder);
}

SAILFIN_ON_ALL_BACKENDS(MoeLargeTest);

}  // namespace
}  // namespace sailfin::harness
