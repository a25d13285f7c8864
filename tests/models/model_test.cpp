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

#include "models/recording_device.h"
#include "sailfin/error.h"

namespace sailfin {
namespace {

using ::testing::ElementsAre;

class ModelTest : public ::testing::Test {
 protected:
  Model load() { return {config, *open_tensor_source({}, LoadFormat::kDummy), options}; }

  std::size_t estimate() const {
    return weight_bytes(config, *open_tensor_source({}, LoadFormat::kDummy), options) +
           step_bytes(config, options);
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
    const std::vector<CachePlanes> caches(config.layers.size(),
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
  ModelSpec config = {
      .vocab_size = 101,
      .hidden_size = 24,
      .intermediate_size = 40,
      .query_heads = 4,
      .kv_heads = 2,
      .head_dim = 8,
      .layers = {{}},
      .rope = {.base = 10'000},
  };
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

TEST_F(ModelTest, IfNoRowIsKeptTheLastLayerEndsAtItsAttention) {
  Model model = load();
  forward(model, 5, 0);
  EXPECT_THAT(device.calls, ElementsAre("embed", "add_norm", "linear", "rope_cache", "attention"));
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
  config.layers = {{.window = 0}, {.window = 63}, {.window = 64}, {.window = 63}};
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
  config.has_tied_embeddings = true;
  const Model model = load();
  EXPECT_EQ(std::ranges::count(device.calls, "pack_weight"), 1 + 4);
}

TEST_F(ModelTest, EstimatesAllItsMemoryButTheNorms) {
  const Model model = load();
  EXPECT_EQ(device.bytes_taken, estimate() + sizeof(float) * 3 * 24);
}

class MoeModelTest : public ModelTest {
 protected:
  MoeModelTest() {
    config.layers = {{.has_experts = true}};
    config.moe = {.routing = {.experts = {6}, .top_k = 2}, .intermediate_size = 32};
  }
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
  config.layers.push_back({.has_experts = true});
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
  EXPECT_FALSE(device.all<MoeArgs>()[0].output.is_pending()) << "the sum over the ranks comes first";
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
    config.layers = {{},
                     {.has_experts = true, .keys = KeyChoice::kSelected},
                     {.has_experts = true, .keys = KeyChoice::kReused}};
    config.sparse = {.blocks = 3, .block_size = 16, .local_blocks = 1};
    config.moe.shared_size = 48;
  }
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
  EXPECT_EQ(second - first, 3 * config.kv_heads * config.sparse.blocks);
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
  EXPECT_EQ(cache_bytes_per_token(config, {}, DType::kFloat8, DType::kBFloat16),
            3 * (2 + 2) * 8 + 8 * 2);
  EXPECT_EQ(model.workspace_needs().attention.sparse, config.sparse);
}

TEST_F(SparseModelTest, EstimatesTheIndexerAndTheSharedExpert) {
  const Model model = load();
  const std::size_t norms_and_maps = sizeof(float) * (7 * 24 + 2 * 8) + sizeof(std::int32_t) * 12;
  EXPECT_EQ(device.bytes_taken + device.workspace_bytes(model.workspace_needs()),
            estimate() + norms_and_maps);
}

}  // namespace
}  // namespace sailfin
