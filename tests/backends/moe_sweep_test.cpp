// Seeded random calls of Ops::moe. Each test and back end draws cases of its own.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "backends/moe_runner.h"
#include "backends/quantized_forms.h"

namespace sailfin::harness {
namespace {

constexpr int kCallsPerLayer = 6;

/// How much one test does.
struct Effort {
  int layers = 0;
  /// Of all the experts of a layer.
  double most_weights = 0;
  /// The reference's products for one call, which decide how many of its tokens are distinct.
  double reference_products = 0;
  /// Of one call.
  double most_products = 0;
};

constexpr Effort kOnGpu = {10, 6e6, 6e6, 1e12};
constexpr Effort kOnCpu = {2, 4e5, 5e5, 4e7};
// Fifteen tests, on two sets of kernels in two types.
static_assert(15 * 4 * kOnGpu.layers * kCallsPerLayer >= 3551);

struct Call {
  HostRouting routing;
  BatchShape batch;
  Shared shared = Shared::kNone;
  bool has_padding = false;
  bool has_nans = false;
  bool replays = false;
};

std::string describe(const Call& call) {
  const Routing& options = call.routing.options;
  return fmt::format(
      "{} rows, top {} of {}, {} favoured, map {}, sigmoid {}, bias {}, renormalizes {}, "
      "shared {}, padding {}, NaNs {}",
      call.batch.rows, options.top_k, options.experts.value, call.batch.favoured.size(),
      !call.routing.expert_map.empty(), options.scoring == Scoring::kSigmoid,
      !call.routing.selection_bias.empty(), options.renormalizes, static_cast<int>(call.shared),
      call.has_padding, call.has_nans);
}

class MoeSweepTest : public MoeRunner {
 protected:
  void sweep(const std::optional<Form>& form, int repeats = 1) {
    effort_ = bench().planner().kind() == DeviceKind::kCuda ? kOnGpu : kOnCpu;
    const std::string name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    std::uint64_t seed = 0;
    for (const char letter : name) seed = seed * 131 + letter;
    random() = Random(seed);
    // One failing layer says enough.
    for (int index = 0; index < effort_.layers * repeats && !HasFailure(); ++index) {
      check_layer(make_experts(draw_shape(form)));
    }
  }

 private:
  /// Each doubling is as likely as any other.
  int draw_size(int low, int high) {
    const float size = std::exp(random().uniform(std::log(low), std::log(high + 1)));
    return std::clamp(static_cast<int>(size), low, high);
  }

  int draw_width(int most) {
    constexpr std::array kMultiples = {8, 8, 16, 16, 64, 128};
    const bool is_any = bench().takes_any_shape() && random().chance(0.3);
    const int multiple = is_any ? 1 : kMultiples[random().integer(0, kMultiples.size() - 1)];
    return round_up(draw_size(random().chance(0.1) ? 1 : 48, most), multiple);
  }

  MoeShape draw_shape(const std::optional<Form>& form) {
    const int experts = random().chance(0.4) ? 1 << random().integer(0, 8) : draw_size(1, 256);
    MoeShape shape = {.experts = {experts}, .form = form};
    do {
      shape.hidden = draw_width(4224);
      shape.intermediate = draw_width(2176);
    } while (experts * weights_of_one(shape) > effort_.most_weights);
    return shape;
  }

  static double weights_of_one(const MoeShape& shape) {
    return 3.0 * shape.hidden * shape.intermediate;
  }

  HostRouting draw_routing(LocalExpertCount local) {
    const bool has_map = random().chance(0.4);
    const int experts =
        has_map ? draw_size(local.value, std::min(8 * local.value, 256)) : local.value;
    HostRouting routing = {
        .options = {.experts = {experts},
                    .top_k = std::min(random().chance(0.1) ? 16 : random().integer(1, 8), experts),
                    .scoring = random().chance(0.4) ? Scoring::kSigmoid : Scoring::kSoftmax,
                    .renormalizes = random().chance(0.6),
                    .scale = random().chance(0.3) ? random().uniform(0.5, 3) : 1}};
    if (has_map) routing.expert_map = make_map({experts}, local);
    if (random().chance(0.3)) {
      const float bound = routing.options.scoring == Scoring::kSigmoid ? 0.1 : 1.0 / experts;
      routing.selection_bias = random().matrix(1, experts, DType::kFloat32, bound).values;
    }
    return routing;
  }

  Call draw_call(const MoeShape& shape) {
    constexpr double kMostValues = 1 << 20;
    constexpr double kMostRows = 5000;
    Call call = {.routing = draw_routing(shape.experts),
                 .shared = static_cast<Shared>(std::max(random().integer(-2, 2), 0)),
                 .has_padding = random().chance(0.25),
                 .has_nans = random().chance(0.25),
                 .replays = random().chance(0.25) && bench().planner().is_asynchronous()};
    Routing& options = call.routing.options;
    if (random().chance(0.3)) {
      // The other experts stay empty, and at times all rows go to a single one.
      const bool is_single = random().chance(0.4);
      if (is_single) options.top_k = 1;
      call.routing.selection_bias.clear();
      call.batch.favoured = random().permutation(options.experts.value);
      call.batch.favoured.resize(is_single ? 1 : draw_size(options.top_k, options.experts.value));
    }
    const double products = std::min(options.top_k, shape.experts.value) * weights_of_one(shape);
    const int most_rows =
        std::min({kMostRows, kMostValues / shape.hidden, effort_.most_products / products});
    call.batch.rows = draw_size(random().chance(0.25) ? most_rows / 4 : 1, most_rows);
    const int tokens = std::clamp(effort_.reference_products / products, 7.0, 300.0);
    call.batch.tokens = std::min(call.batch.rows, tokens);
    call.batch.spread = random().uniform(1, 3);
    return call;
  }

  /// The first token stays an ordinary one.
  MoeBatch draw_batch(const MoeLayer& layer, const Call& call) {
    MoeBatch batch = make_batch(layer, call.routing, call.batch);
    const int tokens = call.batch.tokens;
    for (int token = 0; call.has_padding && token < tokens; ++token) {
      batch.is_padding.push_back(token > 0 && random().chance(0.25));
    }
    for (HostMatrix* matrix : {&batch.inputs, &batch.logits}) {
      if (!call.has_nans || tokens == 1) break;
      float* row = matrix->row(random().integer(1, tokens - 1));
      row[random().integer(0, matrix->columns - 1)] = NAN;
      if (random().chance(0.5)) std::fill_n(row, matrix->columns, NAN);
    }
    return batch;
  }

  void run_call(const MoeMemory& memory, const MoeLayer& layer, Call call) {
    SCOPED_TRACE(describe(call));
    MoeBatch batch = draw_batch(layer, call);
    const MoeArgs args = load(memory, layer, call.routing, batch, call.shared);
    const auto launch = [&] { bench().ops().moe(memory.context, args); };
    launch();
    compare_output(args, layer, call.routing, batch, call.shared);
    if (!call.replays) return;

    SCOPED_TRACE("replayed with other tokens, and none favoured");
    const auto graph = bench().stream().capture(launch);
    call.batch.favoured.clear();
    batch = draw_batch(layer, call);
    load(memory, layer, call.routing, batch, call.shared);
    bench().stream().replay(*graph);
    if (call.shared != Shared::kInOutput) bench().stream().replay(*graph);
    compare_output(args, layer, call.routing, batch, call.shared);
  }

  /// The calls share the smallest workspace that serves them all.
  void check_layer(const MoeLayer& layer) {
    const MoeShape& shape = layer.shape;
    SCOPED_TRACE(fmt::format("{} local experts, hidden {}, intermediate {}", shape.experts.value,
                             shape.hidden, shape.intermediate));
    std::vector<Call> calls;
    Routing widest;
    int most_rows = 0;
    for (int i = 0; i < kCallsPerLayer; ++i) {
      const Call& call = calls.emplace_back(draw_call(shape));
      widest.experts = std::max(widest.experts, call.routing.options.experts);
      widest.top_k = std::max(widest.top_k, call.routing.options.top_k);
      most_rows = std::max(most_rows, call.batch.rows);
    }
    const MoeMemory memory = make_memory(needs_of(layer, widest, most_rows));
    for (const Call& call : calls) run_call(memory, layer, call);
  }

  Effort effort_;
};

TEST_P(MoeSweepTest, Unquantized) { sweep(std::nullopt, /*repeats=*/2); }
TEST_P(MoeSweepTest, Int4InGroupsOf128) { sweep(kInt4InGroupsOf128); }
TEST_P(MoeSweepTest, Int4InGroupsOf32WithZeroPoints) { sweep(kInt4InGroupsOf32WithZeroPoints); }
TEST_P(MoeSweepTest, Int4InActOrder) { sweep(kInt4InActOrder); }
TEST_P(MoeSweepTest, Int4ByChannel) { sweep(kInt4ByChannel); }
TEST_P(MoeSweepTest, Int8ByChannel) { sweep(kInt8ByChannel); }
TEST_P(MoeSweepTest, Int8InActOrderWithZeroPoints) { sweep(kInt8InActOrderWithZeroPoints); }
TEST_P(MoeSweepTest, Fp8WithUnroundedInputs) { sweep(kFp8WithUnroundedInputs); }
TEST_P(MoeSweepTest, Fp8ByTensorWithStaticInputs) { sweep(kFp8ByTensorWithStaticInputs); }
TEST_P(MoeSweepTest, Fp8ByChannelAndToken) { sweep(kFp8ByChannelAndToken); }
TEST_P(MoeSweepTest, Fp8InBlocks) { sweep(kFp8InBlocks); }
TEST_P(MoeSweepTest, Mxfp8) { sweep(kMxfp8); }
TEST_P(MoeSweepTest, Mxfp4) { sweep(kMxfp4); }
TEST_P(MoeSweepTest, Int4InGroupsOf48) { sweep(kInt4InGroupsOf48); }
TEST_P(MoeSweepTest, Fp8InGroupsThatRowsDoNotShare) { sweep(kFp8InGroupsThatRowsDoNotShare); }

SAILFIN_ON_ALL_BACKENDS(MoeSweepTest);

}  // namespace
}  // namespace sailfin::harness
