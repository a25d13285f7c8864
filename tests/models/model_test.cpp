// What a model asks of a device. The numbers are checked against transformers in test_parity.py.

#include "models/model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "models/families/minimax_m3_attention.h"
#include "models/layers/mlp.h"
#include "models/layers/moe.h"
#include "models/recording_device.h"
#include "sailfin/error.h"

namespace sailfin {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class ModelTest : public ::testing::Test {
 protected:
  Model load() { return {spec, *open_tensor_source({}, LoadFormat::kDummy), options}; }

  std::size_t estimate() const {
    return count_weights(spec, *open_tensor_source({}, LoadFormat::kDummy), options).bytes() +
           step_bytes(spec, options);
  }

  StepPart part_of(const Model& model, std::int32_t rows, std::optional<std::int32_t> kept = {}) {
    const std::size_t dp_size = options.partition.dp_size;
    StepPart part = {.shape = {.rows = std::vector(dp_size, rows)},
                     .steps = {{.rows = rows, .cache_slots = cache_slots.data()}}};
    if (kept) part.shape.kept.assign(dp_size, *kept);
    for (std::size_t i = 0; i < model.attention_shapes().size(); ++i)
      part.plans.push_back(&plans[i]);
    return part;
  }

  void forward(Model& model, const std::vector<StepPart>& parts) {
    const std::vector<CachePlanes> caches(cache_needs(spec, options).size(),
                                          {.planes = {nullptr, nullptr, nullptr}});
    device.calls.clear();
    model.forward({.stream = &device},
                  {.parts = parts, .caches = caches, .kept_rows = cache_slots.data()});
  }

  void forward(Model& model, std::int32_t rows, std::optional<std::int32_t> kept = {}) {
    forward(model, {part_of(model, rows, kept)});
  }

  RecordingDevice device;
  std::array<std::byte, 4> plans{};
  std::array<std::int32_t, 16> cache_slots{};
  AttentionSpec attention = {
      .query_heads = 4, .kv_heads = 2, .head_dim = 8, .rope = {.base = 10'000}};
  MlpSpec mlp = {.intermediate_size = 40};
  MoeSpec moe = {.routing = {.experts = {6}, .top_k = 2}, .intermediate_size = 32};
  ModelSpec spec = {.vocab_size = 101, .hidden_size = 24, .layers = {{attention, mlp}}};
  ModelOptions options = {
      .planner = &device,
      .device = &device,
      .stream = &device,
      .type = DType::kBFloat16,
      .limits = {.rows = 16, .sequences = 4},
      .page_size = 16,
      .max_length = 64,
  };
};

TEST_F(ModelTest, ForwardQueuesEightOpsForEachLayerAndNeitherAllocatesNorWaits) {
  Model model = load();
  forward(model, 5);
  EXPECT_THAT(device.calls, ElementsAre("embed", "add_norm", "linear", "rope_cache", "attention",
                                        "linear", "add_norm", "linear", "linear", "add_norm"));
}

TEST_F(ModelTest, TheNormsAndTheGateQuantizeForTheNextGemm) {
  Model model = load();
  forward(model, 5);
  const std::vector<LinearArgs> gemms = device.all<LinearArgs>();
  const std::vector<AddNormArgs> norms = device.all<AddNormArgs>();
  std::vector<bool> reads_fp8;
  reads_fp8.reserve(gemms.size());
  for (const LinearArgs& args : gemms) {
    check_formats(args.input, *args.weight, args.output);
    reads_fp8.push_back(args.input.format().is_fp8);
  }
  EXPECT_THAT(reads_fp8, ElementsAre(true, false, true, true));
  EXPECT_EQ(norms[0].output.format(), gemms[0].input.format());
  EXPECT_EQ(norms[1].output.format(), gemms[2].input.format());
  EXPECT_EQ(gemms[2].output.format(), gemms[3].input.format());
  EXPECT_FALSE(norms[2].output.format().is_fp8) << "rows are gathered for the head";
}

TEST_F(ModelTest, IfNoRowIsKeptTheLastLayerOnlyWritesItsCache) {
  Model model = load();
  forward(model, 5, 0);
  EXPECT_THAT(device.calls, ElementsAre("embed", "add_norm", "linear", "rope_cache"));
}

TEST_F(ModelTest, LogitsGatherOnlyWhenRowsAreChosen) {
  Model model = load();
  const std::array<std::int32_t, 2> rows = {1, 4};
  device.calls.clear();
  const Matrix logits = model.logits({}, rows.data(), 2);
  model.logits({}, nullptr, 4);
  EXPECT_THAT(device.calls, ElementsAre("gather_rows", "linear", "linear"));
  EXPECT_EQ(logits.type, DType::kFloat32);
  EXPECT_EQ(logits.bytes(), sizeof(float) * 2 * 101);
}

TEST_F(ModelTest, RefusesStepsBeyondItsLimits) {
  Model model = load();
  EXPECT_THROW(forward(model, 17), Error);
  EXPECT_THROW(forward(model, 8, 5), Error);
  EXPECT_THROW(model.logits({}, nullptr, 5), Error);
}

TEST_F(ModelTest, LayersWithOneWindowShareOnePlan) {
  for (const std::int32_t window : {63, 64, 63}) {
    attention.window = window;
    spec.layers.push_back({attention, mlp});
  }
  Model model = load();
  ASSERT_EQ(model.attention_shapes().size(), 2);
  forward(model, 1);
  std::vector<std::pair<int, int>> windows_and_plans;
  windows_and_plans.reserve(device.all<AttentionArgs>().size());
  for (const AttentionArgs& args : device.all<AttentionArgs>()) {
    windows_and_plans.emplace_back(args.shape.window, args.plan - plans.data());
  }
  EXPECT_THAT(windows_and_plans,
              ElementsAre(std::pair(0, 0), std::pair(63, 1), std::pair(0, 0), std::pair(63, 1)));
}

TEST_F(ModelTest, RowsThatAttentionLeavesAreZero) {
  Model model = load();
  forward(model, options.limits.rows);
  const Matrix output = device.all<AttentionArgs>().front().output;
  const auto* bytes = static_cast<const std::byte*>(output.data);
  EXPECT_EQ(std::count(bytes, bytes + output.bytes(), std::byte{0}), 16 * 32 * 2);
}

TEST_F(ModelTest, TiedEmbeddingsAreOneWeight) {
  spec.has_tied_embeddings = true;
  const Model model = load();
  EXPECT_EQ(std::ranges::count(device.calls, "pack_weight"), 1 + 4);
}

TEST_F(ModelTest, EstimatesAllItsMemoryButTheNorms) {
  const Model model = load();
  EXPECT_EQ(device.bytes_taken, estimate() + sizeof(float) * 3 * 24);
}

class TwoWidthsTest : public ModelTest {
 protected:
  TwoWidthsTest() {
    const AttentionSpec wide = {
        .query_heads = 4, .kv_heads = 1, .head_dim = 32, .rope = {.base = 1e6}};
    spec.layers = {{attention, mlp}, {wide, mlp}, {attention, mlp}};
  }
};

TEST_F(TwoWidthsTest, EachLayerHasItsOwnHeadsAndEqualRopeIsOneTable) {
  Model model = load();
  EXPECT_EQ(device.bytes_taken, estimate() + sizeof(float) * 7 * 24);
  forward(model, 5);
  const std::vector<RopeCacheArgs> ropes = device.all<RopeCacheArgs>();
  EXPECT_EQ(ropes[0].qkv.columns, (4 + 2 + 2) * 8);
  EXPECT_EQ(ropes[1].qkv.columns, (4 + 1 + 1) * 32);
  EXPECT_NE(ropes[1].rotations, ropes[0].rotations);
  EXPECT_EQ(ropes[2].rotations, ropes[0].rotations);
  EXPECT_EQ(model.workspace_needs().attention.size(), 2);
  const CacheNeed narrow = {
      .planes = {32, 32}, .spreadable_planes = 2, .heads = {{0, 2}, 2}, .divided_planes = 2};
  const CacheNeed wide = {.planes = {64, 64}, .spreadable_planes = 2, .divided_planes = 2};
  EXPECT_THAT(cache_needs(spec, options), ElementsAre(narrow, wide, narrow));
}

TEST_F(TwoWidthsTest, ASecondHalfFindsItsKeptRowsInANarrowLayer) {
  options.overlaps = true;
  Model model = load();
  forward(model, {part_of(model, 3, 0), part_of(model, 2, 1)});
  const Matrix attended = device.all<AttentionArgs>().back().output;
  const Matrix source = device.all<GatherRowsArgs>().at(2).input;
  EXPECT_EQ(source.columns, attended.columns);
  EXPECT_EQ(source.slice(3, 0).data, attended.data) << "row 3 of the step is the half's first";
}

/// Runs another sublayer, and then an op on that one's input or output, as an adapter would.
struct TapSpec {
  SublayerSpec inner;
  bool taps_input = false;

  std::optional<std::string> obstacle(const Partition& partition) const {
    return inner.obstacle(partition);
  }
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

class Tap final : public Sublayer {
 public:
  Tap(Builder& builder, const std::string& layer, const TapSpec& spec,
      std::unique_ptr<Sublayer> inner)
      : Sublayer(inner->norm),
        inner_(std::move(inner)),
        taps_input_(spec.taps_input),
        weight_(builder.weight(
            {.modules = {{layer + ".tap", kWidth}}, .columns = builder.model().hidden_size})),
        result_(builder.buffer({"tap", kWidth})) {}

  SublayerInput input() const override { return inner_->input(); }
  void add_stages(Stages& stages) const override {
    inner_->add_stages(stages);
    stages.add([this](MicroBatch& batch) {
      const Matrix& tapped = taps_input_ ? batch.input.matrix() : batch.output.matrix();
      batch.ops.linear(batch.context, {tapped, weight_, batch.rows_of(result_)});
    });
  }

  static constexpr std::int64_t kWidth = 200;

 private:
  std::unique_ptr<Sublayer> inner_;
  bool taps_input_;
  const Weight* weight_;
  RowBuffer result_;
};

std::unique_ptr<Sublayer> TapSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<Tap>(builder, layer, *this, inner.build(builder, layer));
}

TEST_F(ModelTest, ASublayerOfItsOwnIsSizedAsItIsLoaded) {
  const std::size_t without = estimate();
  spec.layers = {{attention, TapSpec{mlp}}};
  EXPECT_EQ(estimate() - without, 2 * Tap::kWidth * (24 + options.limits.rows));
  Model model = load();
  EXPECT_EQ(device.bytes_taken, estimate() + sizeof(float) * 3 * 24);
  EXPECT_EQ(model.workspace_needs().widest_layer, Tap::kWidth);
  forward(model, 5, 2);
  EXPECT_EQ(device.all<LinearArgs>().back().output.matrix().bytes(), Tap::kWidth * 2 * 2);
}

TEST_F(ModelTest, AnOpBetweenAFusedPairFailsLoudly) {
  const auto run = [&](const TapSpec& tap) {
    spec.layers = {{attention, tap}};
    Model model = load();
    forward(model, 5);
  };
  EXPECT_THAT([&] { run({mlp, /*taps_input=*/true}); }, ThrowsMessage<Error>(HasSubstr("FP8")));
  EXPECT_THAT([&] { run({moe}); }, ThrowsMessage<Error>(HasSubstr("pending sum")));
  EXPECT_NO_THROW(run({moe, /*taps_input=*/true}));
}

class MoeModelTest : public ModelTest {
 protected:
  MoeModelTest() { spec.layers = {{attention, moe}}; }
};

TEST_F(MoeModelTest, TheRouterAndTheExpertsBothReadAnUnpreparedInput) {
  Model model = load();
  forward(model, 5);
  EXPECT_THAT(device.calls, ElementsAre("embed", "add_norm", "linear", "rope_cache", "attention",
                                        "linear", "add_norm", "linear", "moe", "add_norm"));
  const std::vector<AddNormArgs> norms = device.all<AddNormArgs>();
  EXPECT_FALSE(norms[1].output.format().is_fp8);
  EXPECT_FALSE(norms[1].partial.is_pending());
  EXPECT_TRUE(norms[2].partial.is_pending());
  EXPECT_EQ(device.all<MoeArgs>()[0].logits.bytes(), sizeof(float) * 5 * 6);
}

TEST_F(MoeModelTest, KeptRowsAreNeverTakenForPadding) {
  spec.layers.push_back({attention, moe});
  Model model = load();
  forward(model, 5, 2);
  EXPECT_EQ(device.all<MoeArgs>()[0].cache_slots, cache_slots.data());
  EXPECT_EQ(device.all<MoeArgs>()[1].cache_slots, nullptr);
  EXPECT_EQ(device.all<MoeArgs>()[1].logits.rows, 2);
}

TEST_F(MoeModelTest, EstimatesItsWorkspaceToo) {
  const Model model = load();
  const std::size_t norms_and_map = sizeof(float) * 3 * 24 + sizeof(std::int32_t) * 6;
  const std::size_t workspace = device.workspace_bytes(model.workspace_needs());
  EXPECT_EQ(workspace, 16 * 2 * 32);
  EXPECT_EQ(device.bytes_taken + workspace, estimate() + norms_and_map);
}

TEST_F(MoeModelTest, LoadsOnlyLocalExpertsAndRoutesAmongAll) {
  load();
  const std::vector<std::uint64_t> all = std::exchange(device.expert_seeds, {});
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), 2 * 6);

  options.partition = {.tp_size = 4, .is_expert_parallel = true, .rank = 1};
  Model model = load();
  EXPECT_THAT(device.expert_seeds, ElementsAre(all[2], all[3], all[6 + 2], all[6 + 3]));
  RecordingGroup group(device);
  model.join({.tp_group = &group});
  forward(model, 5);
  EXPECT_EQ(device.all<MoeArgs>()[0].routing.experts, GlobalExpertCount{6});
  EXPECT_EQ(device.all<MoeArgs>()[0].down->count, LocalExpertCount{2});
  EXPECT_FALSE(device.all<MoeArgs>()[0].output.is_pending())
      << "the sum over the ranks comes first";
}

TEST_F(MoeModelTest, EachHalfComputesWhileTheOtherCommunicates) {
  options.partition = {.dp_size = 2};
  options.overlaps = true;
  Model model = load();
  RecordingGroup group(device);
  model.join({.dp_group = &group});
  forward(model, {part_of(model, 3), part_of(model, 2)});
  std::erase_if(device.calls, [](const std::string& call) {
    return !std::set<std::string>{"attention", "dispatch", "moe", "combine", "wait", "side wait"}
                .contains(call);
  });
  EXPECT_THAT(device.calls,
              ElementsAre("attention", "side wait", "dispatch", "attention", "side wait",
                          "dispatch", "wait", "moe", "side wait", "combine", "wait", "moe",
                          "side wait", "combine", "wait", "wait"));
  const Matrix first = device.all<MoeArgs>()[0].input;
  EXPECT_EQ(first.rows, 2 * 3);
  EXPECT_EQ(device.all<MoeArgs>()[1].input.data, first.slice(first.rows, 0).data);
}

class SparseModelTest : public MoeModelTest {
 protected:
  SparseModelTest() {
    moe.shared_size = 48;
    spec.layers = {{attention, mlp},
                   {SparseAttentionSpec{attention, sparse, /*has_indexer=*/true}, moe},
                   {SparseAttentionSpec{attention, sparse, /*has_indexer=*/false}, moe}};
  }

  SparseShape sparse = {.blocks = 4, .block_size = 16, .local_blocks = 1};
};

TEST_F(SparseModelTest, EachHalfReusesItsOwnSelection) {
  options.partition = {.dp_size = 2, .rank = 1};
  options.overlaps = true;
  Model model = load();
  RecordingGroup group(device);
  model.join({.dp_group = &group});
  forward(model, {part_of(model, 3), part_of(model, 2)});
  ASSERT_EQ(device.all<SelectBlocksArgs>().size(), 2);
  const std::int32_t* first = device.all<SelectBlocksArgs>()[0].selection;
  const std::int32_t* second = device.all<SelectBlocksArgs>()[1].selection;
  EXPECT_EQ(second - first, 3 * attention.kv_heads * sparse.blocks);
  std::vector<const std::int32_t*> read;
  read.reserve(device.all<AttentionArgs>().size());
  for (const AttentionArgs& args : device.all<AttentionArgs>()) read.push_back(args.selection);
  EXPECT_THAT(read, ElementsAre(nullptr, first, nullptr, second, first, second));
  EXPECT_EQ(device.all<MoeArgs>()[1].first_shared_row, 2);
  EXPECT_EQ(device.all<MoeArgs>()[1].shared.rows, 2);
}

TEST_F(SparseModelTest, OnlyALayerThatSelectsPaysForAnIndexer) {
  Model model = load();
  forward(model, 5);
  std::vector<std::int64_t> heads;
  heads.reserve(device.all<AttentionArgs>().size());
  for (const AttentionArgs& args : device.all<AttentionArgs>())
    heads.push_back(args.qkv.columns / 8);
  EXPECT_THAT(heads, ElementsAre(4 + 2 + 2, 4 + 2 + 2 + 2 + 1, 4 + 2 + 2));
  EXPECT_EQ(model.workspace_needs().attention.back().sparse, sparse);
  options.has_fp8_cache = true;
  const auto need = [](std::size_t planes, int spreadable) {
    return CacheNeed{.planes = std::vector<std::size_t>(planes, 16),
                     .spreadable_planes = spreadable,
                     .heads = {{0, 2}, 2},
                     .divided_planes = 2};
  };
  EXPECT_THAT(cache_needs(spec, options), ElementsAre(need(2, 2), need(3, 0), need(2, 0)));
}

TEST_F(SparseModelTest, EstimatesTheIndexerAndTheSharedExpert) {
  const Model model = load();
  const std::size_t norms_and_maps = sizeof(float) * (7 * 24 + 2 * 8) + sizeof(std::int32_t) * 12;
  EXPECT_EQ(device.bytes_taken + device.workspace_bytes(model.workspace_needs()),
            estimate() + norms_and_maps);
}

}  // namespace
}  // namespace sailfin
