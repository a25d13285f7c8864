// VLLM_MARLIN_USE_ATOMIC_ADD, on the down_proj of Qwen2-1.5B-Instruct-GPTQ-Int4.

#include <cstdlib>

#include "backends/quantized_layer.h"
#include "core/environment.h"

namespace sailfin::harness {
namespace {

constexpr const char* kVariable = "VLLM_MARLIN_USE_ATOMIC_ADD";
constexpr int kRows = 1536;
constexpr int kColumns = 8960;
constexpr int kMostParts = 8;

class AtomicLinearTest : public QuantizedTest {
 protected:
  void SetUp() override {
    QuantizedTest::SetUp();
    if (IsSkipped()) return;
    if (GetParam().device != "cuda" || environment_variable("CUDA_FORCE_PTX_JIT") == "1")
      GTEST_SKIP() << "only Hopper's kernels add atomically";
    form_ = {.group_size = 128};
    rounded_parts_ = kMostParts;
    tune("skinny_mib=0");
    setenv(kVariable, "1", 1);
  }
  void TearDown() override {
    unsetenv(kVariable);
    QuantizedTest::TearDown();
  }

  /// 8192 + 1 - 8192, from both ends of a row. The 1 is lost if the first part is rounded.
  std::vector<float> sum_with_cancellation() {
    WeightSource source = make_source({.parts = {kRows}, .columns = kColumns});
    const auto ones = std::make_shared<std::vector<std::uint8_t>>(kRows * kColumns / 2, 0x99);
    source.quantized->codes = CodeRows({ones, ones->data()});
    std::ranges::fill(source.quantized->scales, 1);
    const auto weight = bench().ops().pack_weight(bench().stream(), source);
    HostMatrix input(1, kColumns);
    input.values.front() = 8192;
    input.values[1] = 1;
    input.values.back() = -8192;
    return multiply(context_for(*weight, 1), *weight, input, bench().type()).values;
  }
};

TEST_P(AtomicLinearTest, TheVariableDecidesWhetherPartsAreAddedInTheOutput) {
  EXPECT_EQ(sum_with_cancellation(), std::vector<float>(kRows, 0));
  setenv(kVariable, "0", 1);
  EXPECT_EQ(sum_with_cancellation(), std::vector<float>(kRows, 1));
}

TEST_P(AtomicLinearTest, IsRightWhenLaunchedAndWhenReplayed) {
  const QuantizedLayer layer =
      make_layer({.parts = {kRows}, .columns = kColumns, .has_bias = true});
  const Context context = context_for(*layer.weight, 8192);
  for (const int rows : {1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 65, 128, 129, 257, 1000, 8192}) {
    SCOPED_TRACE(::testing::Message() << rows << " rows");
    HostMatrix input = make_input(rows, kColumns);
    const LinearArgs args = {bench().upload(input, bench().type()), layer.weight.get(),
                             bench().poisoned(rows, kRows, bench().type())};
    const auto launch = [&] { bench().ops().linear(context, args); };
    launch();
    compare(layer, input, bench().download(args.output.matrix()));

    // Each launch finds the result of the one before in its output.
    const auto graph = bench().stream().capture([&] {
      launch();
      launch();
    });
    for (float& value : input.values) value = -value;
    bench().overwrite(args.input.matrix(), input);
    bench().stream().replay(*graph);
    bench().stream().replay(*graph);
    compare(layer, input, bench().download(args.output.matrix()));
  }
}

TEST_P(AtomicLinearTest, ClearsRaggedTilesAndNothingElse) {
  for (const char* launch :
       {"gemm_rows=48,gemm_split=5,gemm_pair=1", "gemm_rows=128,gemm_split=3,gemm_pair=2"}) {
    tune(std::string("skinny_mib=0,gemm_meet=2,") + launch);
    check({.parts = {328}, .columns = kColumns, .has_bias = true}, {1, 3, 24, 50, 150, 300});
  }
}

SAILFIN_ON_ALL_BACKENDS(AtomicLinearTest);

}  // namespace
}  // namespace sailfin::harness
