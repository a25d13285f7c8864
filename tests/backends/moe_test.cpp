#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/moe_runner.h"
#include "backends/quantized_forms.h"
#include "core/error.h"

namespace sailfin::harness {
namespace {

const MoeShape kSmall = {.experts = {8}, .hidden = 144, .intermediate = 80};
const HostRouting kTopTwo = {.options = {.experts = {8}, .top_k = 2, .renormalizes = true}};

class MoeTest : public MoeRunner {
 protected:
  /// Kernels differ for a few rows and for many.
  void check_sizes(const MoeLayer& layer, const HostRouting& routing,
                   Shared shared = Shared::kNone) {
    for (const int rows : {1, 2, 13, 40, 700}) {
      SCOPED_TRACE(::testing::Message() << rows << " rows");
      const BatchShape shape = {.rows = rows, .tokens = std::min(rows, 29)};
      check_call(layer, routing, make_batch(layer, routing, shape), shared);
    }
  }
};

TEST(MoeReferenceTest, RoutesAsTheContractSays) {
  const std::vector logits = {std::log(1.F), std::log(4.F), std::log(1.F), std::log(2.F)};
  const auto near = [](const std::vector<double>& weights) {
    return ::testing::Pointwise(::testing::DoubleNear(1e-6), weights);
  };
  HostRouting routing = {.options = {.experts = {4}, .top_k = 3}};
  Route result = route(routing, logits.data());
  EXPECT_THAT(result.experts, ::testing::ElementsAre(1, 3, 0));
  EXPECT_THAT(result.weights, near({0.5, 0.25, 0.125}));
  EXPECT_FALSE(result.is_clear);

  routing = {
      {.experts = {4}, .top_k = 2, .scoring = Scoring::kSigmoid, .renormalizes = true, .scale = 13},
      {0, 0, 1, 0}};
  result = route(routing, logits.data());
  EXPECT_THAT(result.experts, ::testing::ElementsAre(2, 1));
  EXPECT_THAT(result.weights, near({5, 8}));
  EXPECT_TRUE(result.is_clear);
}

TEST_P(MoeTest, FollowsEachRoutingOption) {
  const MoeLayer layer = make_experts(kSmall);
  const MoeMemory memory = make_memory(needs_of(layer, {.experts = {8}, .top_k = 3}, 21));
  for (int options = 0; options < 16; ++options) {
    SCOPED_TRACE(fmt::format("bias, scale, renormalizing, sigmoid: {:04b}", options));
    HostRouting routing = {
        .options = {.experts = {8},
                    .top_k = 3,
                    .scoring = (options & 1) != 0 ? Scoring::kSigmoid : Scoring::kSoftmax,
                    .renormalizes = (options & 2) != 0,
                    .scale = (options & 4) != 0 ? 2.5F : 1}};
    if ((options & 8) != 0) routing.selection_bias = {0.5, -0.5, 0, 0.25, -1, 0.1, -0.25, 0};
    const MoeBatch batch = make_batch(layer, routing, {.rows = 21});
    const MoeArgs args = load(memory, layer, routing, batch, Shared::kNone);
    bench().ops().moe(memory.context, args);
    compare_output(args, layer, routing, batch, Shared::kNone);
  }
}

TEST_P(MoeTest, ChoosesWithinTheBestGroups) {
  for (const auto& [experts, groups, top_groups, top_k] :
       {std::array{256, 8, 4, 8}, {12, 4, 1, 3}, {160, 8, 3, 6}, {64, 32, 5, 7}}) {
    SCOPED_TRACE(::testing::Message() << experts << " experts");
    HostRouting routing = {.options = {.experts = {experts},
                                       .top_k = top_k,
                                       .scoring = Scoring::kSigmoid,
                                       .renormalizes = true,
                                       .groups = groups,
                                       .top_groups = top_groups}};
    // Keys below zero must still beat the experts of other groups.
    for (int i = 0; i < experts; ++i)
      routing.selection_bias.push_back(random().uniform(-1.2, -0.6));
    check_sizes(make_experts({.experts = {experts}, .hidden = 32, .intermediate = 16}), routing);
  }
}

TEST_P(MoeTest, ChoosesAmongNegativeKeys) {
  HostRouting routing = kTopTwo;
  routing.selection_bias.assign(8, -3);
  check_sizes(make_experts(kSmall), routing);
}

TEST_P(MoeTest, TakesLogitsTooLargeToExponentiate) {
  const MoeLayer layer = make_experts(kSmall);
  MoeBatch batch = make_batch(layer, kTopTwo, {.rows = 6});
  for (int token = 0; token < 6; ++token) {
    for (int i = 0; i < 8; ++i) {
      batch.logits.row(token)[i] = (token % 2 == 0 ? 128 : -128) + (i + token) % 8 * 0.5F;
    }
  }
  check_call(layer, kTopTwo, batch);
}

TEST_P(MoeTest, BreaksTiesTowardsTheLowerGlobalIndex) {
  const MoeLayer layer = make_experts({.experts = {200}, .hidden = 32, .intermediate = 16});
  for (const Scoring scoring : {Scoring::kSoftmax, Scoring::kSigmoid}) {
    const HostRouting routing = {
        .options = {.experts = {200}, .top_k = 5, .scoring = scoring, .renormalizes = true},
        .expert_map = make_map({200}, {200})};
    MoeBatch batch = make_batch(layer, routing, {.rows = 24});
    // The first token's logits are all equal. The others have a few above the rest.
    std::ranges::fill(batch.logits.values, 0);
    for (int token = 0; token < 24; ++token) {
      for (int i = 0; i < token; ++i) batch.logits.row(token)[random().integer(0, 199)] = 1;
    }
    check_call(layer, routing, batch);
  }
}

TEST_P(MoeTest, TakesEveryExpertOrTheOnlyOne) {
  check_sizes(make_experts(kSmall), {.options = {.experts = {8}, .top_k = 8}});
  check_sizes(make_experts({.experts = {1}, .hidden = 8, .intermediate = 8}),
              {.options = {.experts = {1}, .top_k = 1}});
}

TEST_P(MoeTest, MapsGlobalExpertsToLocalOnes) {
  const MoeLayer layer = make_experts(kSmall);
  for (const int global : {8, 9, 32}) {
    SCOPED_TRACE(::testing::Message() << global << " global experts");
    check_sizes(
        layer,
        {.options = {.experts = {global}, .top_k = std::min(global, 12) - 2, .renormalizes = true},
         .expert_map = make_map({global}, {8})});
  }
}

TEST_P(MoeTest, OneExpertMayGetEveryToken) {
  const MoeLayer layer = make_experts({.experts = {8}, .hidden = 144, .intermediate = 80});
  const HostRouting routing = {.options = {.experts = {8}, .top_k = 1}};
  check_call(layer, routing,
             make_batch(layer, routing, {.rows = 3000, .tokens = 7, .favoured = {5}}));
}

TEST_P(MoeTest, AnAbsentExpertAddsExactlyZero) {
  const MoeLayer layer = make_experts({.experts = {2}, .hidden = 144, .intermediate = 80});
  const HostRouting routing = {.options = {.experts = {5}, .top_k = 2, .renormalizes = true},
                               .expert_map = {kAbsentExpert, 1, kAbsentExpert, kAbsentExpert, 0}};
  const MoeMemory memory = make_memory(needs_of(layer, routing.options, 300));
  const auto check_favouring = [&](const std::vector<std::int32_t>& favoured, int rows,
                                   Shared shared) {
    const MoeBatch batch = make_batch(
        layer, routing, {.rows = rows, .tokens = std::min(rows, 29), .favoured = favoured});
    const MoeArgs args = load(memory, layer, routing, batch, shared);
    bench().ops().moe(memory.context, args);
    compare_output(args, layer, routing, batch, shared);
  };
  for (const Shared shared : {Shared::kNone, Shared::kApart, Shared::kInOutput}) {
    for (const int rows : {1, 300}) {
      // The first call leaves results all over the workspace. The second has no local work.
      check_favouring({1, 4}, rows, shared);
      check_favouring({0, 2, 3}, rows, shared);
      check_favouring({}, rows, shared);
    }
  }
}

/// Such a row was never sent to this rank, so its memory holds anything.
TEST_P(MoeTest, ARowWithoutALocalExpertGivesZerosEvenForNan) {
  const HostRouting routing = {.options = {.experts = {4}, .top_k = 2, .renormalizes = true},
                               .expert_map = {kAbsentExpert, 1, kAbsentExpert, 0}};
  for (const std::optional<Form>& form : {std::optional<Form>(), {kFp8ByChannelAndToken}}) {
    const MoeLayer layer =
        make_experts({.experts = {2}, .hidden = 144, .intermediate = 80, .form = form});
    for (const int rows : {9, 500}) {
      MoeBatch batch = make_batch(layer, routing, {.rows = rows, .tokens = 9});
      std::ranges::copy(std::vector<float>{2, 0, 1, -1}, batch.logits.row(0));
      std::fill_n(batch.inputs.row(0), 144, NAN);
      const MoeMemory memory = make_memory(needs_of(layer, routing.options, rows));
      const MoeArgs args = load(memory, layer, routing, batch, Shared::kNone);
      bench().ops().moe(memory.context, args);
      compare_output(args, layer, routing, batch, Shared::kNone);
      const HostMatrix output = bench().download(args.output.matrix());
      for (int row = 0; row < rows; ++row) {
        if (batch.rows[row] != 0) continue;
        ASSERT_EQ(std::count(output.row(row), output.row(row + 1), 0.F), 144) << row;
      }
    }
  }
}

TEST_P(MoeTest, TheWorkspaceTakesTheRowsOfAllDpRanks) {
  const MoeLayer layer = make_experts(kSmall);
  const MoeBatch batch = make_batch(layer, kTopTwo, {.rows = 600, .tokens = 29});
  const MoeArgs args = load(make_memory(needs_of(layer, kTopTwo.options, 600)), layer, kTopTwo,
                            batch, Shared::kNone);
  WorkspaceNeeds needs = needs_of(layer, kTopTwo.options, 200);
  needs.moe.dp_size = 2;
  EXPECT_THROW(bench().ops().moe(bench().context(needs), args), Error);
  needs.moe.dp_size = 3;
  bench().ops().moe(bench().context(needs), args);
  compare_output(args, layer, kTopTwo, batch, Shared::kNone);
}

TEST_P(MoeTest, PaddingRowsReachNoExpert) {
  const MoeLayer layer = make_experts(kSmall);
  for (const int rows : {8, 400}) {
    MoeBatch batch = make_batch(layer, kTopTwo, {.rows = rows, .tokens = 8});
    batch.is_padding = {false, true, false, false, true, false, true, false};
    std::fill_n(batch.inputs.row(6), kSmall.hidden, NAN);
    std::fill_n(batch.logits.row(6), 8, NAN);
    check_call(layer, kTopTwo, batch);
    check_call(layer, kTopTwo, batch, Shared::kApart);
    batch.is_padding.assign(8, true);
    check_call(layer, kTopTwo, batch);
  }
}

TEST_P(MoeTest, AddsTheSharedExpertsUnscaled) {
  const MoeLayer layer = make_experts(kSmall);
  HostRouting routing = kTopTwo;
  routing.options.scale = 2;
  check_sizes(layer, routing, Shared::kApart);
  check_sizes(layer, routing, Shared::kInOutput);
}

TEST_P(MoeTest, AddsTheSharedExpertsToTheirRowsAlone) {
  const MoeLayer layer = make_experts(kSmall);
  for (const int rows : {5, 700}) {
    MoeBatch batch = make_batch(layer, kTopTwo, {.rows = rows, .tokens = 5});
    batch.is_padding = {false, true, false, false, false};
    for (const Range range : {Range{0, 2}, {1, rows - 3}, {rows - 1, 1}, {2, 0}}) {
      SCOPED_TRACE(fmt::format("{} of {} rows, from {} on", range.count, rows, range.first));
      batch.shared_rows = range;
      check_call(layer, kTopTwo, batch, Shared::kApart);
      check_call(layer, kTopTwo, batch, Shared::kInOutput);
    }
  }
}

TEST_P(MoeTest, RunsASharedExpertAmongTheOthers) {
  for (const std::optional<Form>& form : {std::optional<Form>(), {kInt4InGroupsOf128}}) {
    const MoeLayer layer =
        make_experts({.experts = {33}, .hidden = 128, .intermediate = 128, .form = form});
    // Nine choices are added up in another way than three.
    for (const auto& [top_k, shared] :
         {std::pair(8, SharedWeight::kGated), {2, SharedWeight::kOne}}) {
      check_sizes(layer, {.options = {.experts = {32},
                                      .top_k = top_k,
                                      .renormalizes = true,
                                      .scale = 2,
                                      .shared = shared}});
    }
  }
}

TEST_P(MoeTest, ClampsTheGateAndTheUpValue) {
  for (const std::optional<Form>& form :
       {std::optional<Form>(), {kMxfp8}, {kFp8ByChannelAndToken}, {kInt4InGroupsOf128}}) {
    check_sizes(make_experts({.experts = {8},
                              .hidden = 256,
                              .intermediate = 128,
                              .form = form,
                              .gating = kTightGating}),
                kTopTwo);
  }
}

TEST_P(MoeTest, AddsEachExpertsBiases) {
  for (const std::optional<Form>& form :
       {std::optional<Form>(), {kMxfp4}, {kFp8ByChannelAndToken}}) {
    // As in gpt-oss, both widths end in half of a chunk of 128.
    check_sizes(make_experts({.experts = {8},
                              .hidden = 320,
                              .intermediate = 192,
                              .form = form,
                              .gating = kRealGating,
                              .has_biases = true}),
                kTopTwo);
  }
}

TEST_P(MoeTest, BiasesTheLogitsAndScalesEachExpert) {
  for (const int experts : {8, 128, 130}) {
    const HostRouting routing = {
        .options = {.experts = {experts}, .top_k = 4, .renormalizes = true},
        .expert_map = make_map({experts}, {8}),
        .logit_bias = random().matrix(1, experts, DType::kFloat32).values,
        .expert_scales = random().matrix(1, experts, DType::kFloat32, 2).values};
    check_sizes(make_experts(kSmall), routing);
  }
}

TEST_P(MoeTest, LeavingTheSumToTheNormChangesNothing) {
  const HostRouting routing = {.options = {.experts = {12}, .top_k = 10}};
  const DType type = bench().activation_type();
  for (const int hidden : {144, 8192, 8200}) {
    const MoeLayer layer = make_experts({.experts = {12}, .hidden = hidden, .intermediate = 8});
    MoeBatch batch = make_batch(layer, routing, {.rows = 5});
    const MoeMemory memory = make_memory(needs_of(layer, routing.options, 5));
    const HostMatrix residual = random().matrix(5, hidden, type);
    const RmsNorm norm = {bench().upload(std::vector<float>(hidden, 1)), 0};
    const auto run = [&](bool is_left, bool is_sandwich = false) {
      MoeArgs args = load(memory, layer, routing, batch, Shared::kInOutput);
      if (is_left) args.output = Partial(args.output.matrix(), *args.down);
      bench().ops().moe(memory.context, args);
      const Matrix normed = bench().poisoned(5, hidden, type);
      const AddNormArgs ending = {args.output, bench().upload(residual, type), norm, normed};
      if (is_sandwich) {
        bench().ops().sandwich_norm(memory.context, {ending, norm});
      } else {
        bench().ops().add_norm(memory.context, ending);
      }
      return bench().download(normed).values;
    };
    EXPECT_TRUE(run(true) == run(false)) << hidden;
    EXPECT_TRUE(hidden > 8192 || run(true, true) == run(false, true)) << hidden << " in a sandwich";
    batch.shared_rows = Range{1, 3};
    EXPECT_TRUE(run(true) == run(false)) << hidden << ", with some rows shared";
  }
}

TEST_P(MoeTest, TakesEveryRemainderOfAWideTile) {
  const MoeLayer layer = make_experts({.experts = {2}, .hidden = 144, .intermediate = 80});
  const HostRouting routing = {.options = {.experts = {2}, .top_k = 2}};
  for (const int rows : {256, 257, 288, 289, 320, 321, 384, 385, 513, 544, 545, 576, 577}) {
    SCOPED_TRACE(::testing::Message() << rows << " rows");
    check_call(layer, routing, make_batch(layer, routing, {.rows = rows, .tokens = 7}));
  }
}

TEST_P(MoeTest, NanStaysInItsRow) {
  for (const std::optional<Form>& form : {std::optional<Form>(), {kFp8ByChannelAndToken}}) {
    MoeShape shape = kSmall;
    shape.form = form;
    const MoeLayer layer = make_experts(shape);
    for (const int rows : {9, 500}) {
      MoeBatch batch = make_batch(layer, kTopTwo, {.rows = rows, .tokens = 9});
      std::fill_n(batch.inputs.row(0), shape.hidden, NAN);
      batch.inputs.row(1)[0] = NAN;
      std::fill_n(batch.logits.row(2), 8, NAN);
      batch.logits.row(3)[5] = NAN;
      check_call(layer, kTopTwo, batch);
    }
  }
}

/// Each expert gets tokens of a size of its own. A smaller expert's scales would clip them.
TEST_P(MoeTest, EachExpertHasItsOwnStaticInputScales) {
  const std::vector<float> sizes = {2, 0.125, 8, 0.5};
  MoeShape shape = {
      .experts = {4}, .hidden = 144, .intermediate = 80, .form = kFp8ByTensorWithStaticInputs};
  for (const float size : sizes) shape.input_scales.push_back({size / 256, size * size / 5});
  const MoeLayer layer = make_experts(shape);
  const HostRouting routing = {.options = {.experts = {4}, .top_k = 1, .renormalizes = true},
                               .expert_map = {2, 0, 3, 1}};
  for (const int rows : {32, 900}) {
    MoeBatch batch = make_batch(layer, routing, {.rows = rows, .tokens = 32});
    for (int token = 0; token < 32; ++token) {
      const int local = routing.expert_map[route(routing, batch.logits.row(token)).experts[0]];
      for (float& value : std::span(batch.inputs.row(token), shape.hidden)) value *= sizes[local];
    }
    check_call(layer, routing, batch);
  }
}

TEST_P(MoeTest, EachExpertHasItsOwnActOrder) {
  HostRouting routing = kTopTwo;
  routing.expert_map = make_map({8}, {8});
  for (const Form& form : {kInt4InActOrder, kInt8InActOrderWithZeroPoints}) {
    check_sizes(make_experts({.experts = {8}, .hidden = 272, .intermediate = 144, .form = form}),
                routing);
  }
}

TEST_P(MoeTest, PaddingColumnsAddNothing) {
  for (const Form& form : kFormsThatTakePadding) {
    for (const int width : {8, 136}) {
      check_sizes(make_experts({.experts = {8},
                                .hidden = 64,
                                .intermediate = width,
                                .form = form,
                                .down_padding = 24}),
                  kTopTwo);
    }
  }
}

TEST_P(MoeTest, DummyExpertsDifferBySeed) {
  const auto pack = [&](const std::vector<WeightPart>& parts, ActivationFn activation) {
    std::vector<WeightSource> sources(2, {.parts = parts,
                                          .columns = 64,
                                          .activation = activation,
                                          .type = bench().type(),
                                          .random_bound = 0.25});
    for (WeightSource& source : sources) source.random_seed = random().bits();
    return bench().ops().pack_experts(bench().stream(), sources);
  };
  const MoeLayer layer = {.shape = {.experts = {2}, .hidden = 64, .intermediate = 64},
                          .gate_up = pack({{.rows = 64}, {.rows = 64}}, ActivationFn::kSwiGlu),
                          .down = pack({{.rows = 64}}, ActivationFn::kNone)};
  EXPECT_EQ(layer.gate_up->count, LocalExpertCount{2});
  EXPECT_EQ(layer.gate_up->rows, 128);
  const HostRouting routing = {.options = {.experts = {2}, .top_k = 1}};
  MoeBatch batch = make_batch(layer, routing, {.rows = 2});
  std::copy_n(batch.inputs.row(0), 64, batch.inputs.row(1));
  batch.logits.values = {1, 0, 0, 1};
  const MoeMemory memory = make_memory(needs_of(layer, routing.options, 2));
  const MoeArgs args = load(memory, layer, routing, batch, Shared::kNone);
  bench().ops().moe(memory.context, args);
  const HostMatrix output = bench().download(args.output.matrix());
  EXPECT_EQ(count_finite(output.values), 128);
  EXPECT_FALSE(std::equal(output.row(0), output.row(1), output.row(1)));
}

TEST_P(MoeTest, RefusesMoreRowsThanItsWorkspaceServes) {
  const MoeLayer layer = make_experts(kSmall);
  const MoeBatch batch = make_batch(layer, kTopTwo, {.rows = 38});
  const MoeMemory memory = make_memory(needs_of(layer, kTopTwo.options, 38));
  const MoeArgs args = load(memory, layer, kTopTwo, batch, Shared::kNone);
  const Context smaller = bench().context(needs_of(layer, kTopTwo.options, 37));
  EXPECT_THAT([&] { bench().ops().moe(smaller, args); },
              ::testing::ThrowsMessage<Error>(
                  ::testing::AllOf(::testing::HasSubstr("38"), ::testing::HasSubstr("37"))));
  EXPECT_THROW(bench().ops().moe(bench().context(), args), Error) << "it has no room for experts";
  EXPECT_EQ(count_finite(bench().download(args.output.matrix()).values), 0);

  bench().ops().moe(memory.context, args);
  compare_output(args, layer, kTopTwo, batch, Shared::kNone);
}

TEST_P(MoeTest, TheWorkspaceCountsItsExpertsRows) {
  constexpr int kRows = 8192;
  WorkspaceNeeds needs = {
      .limits = {.rows = kRows, .sequences = 1},
      .attention = {{.query_heads = 1, .kv_heads = 1, .head_dim = 64, .page_size = 64}},
      .widest_layer = 64,
      .vocab_size = 64};
  const std::size_t dense = bench().planner().workspace_bytes(needs);
  needs.moe = {.experts = {8}, .top_k = 2, .hidden = 1024, .intermediate = 512};
  const std::size_t sparse = bench().planner().workspace_bytes(needs);
  EXPECT_GE(sparse, dense + kRows * needs.moe.intermediate);
  needs.limits.rows *= 2;
  EXPECT_GE(bench().planner().workspace_bytes(needs), sparse + kRows * needs.moe.intermediate);
}

SAILFIN_ON_ALL_BACKENDS(MoeTest);

}  // namespace
}  // namespace sailfin::harness
