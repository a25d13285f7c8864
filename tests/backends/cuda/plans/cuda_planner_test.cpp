#include "backends/cuda/plans/cuda_planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/mesh_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::size_t kMebibyte = 1 << 20;

MeshOptions mesh_of(int dp_size, int tp_size) {
  return {.dp_size = dp_size,
          .tp_size = tp_size,
          .limits = {.rows = 8192, .sequences = 512},
          .hidden = 4096,
          .vocab_size = 1024};
}

TEST(Capabilities, OnlyHopperHasKernelsOfItsOwn) {
  EXPECT_EQ(capabilities_of(80), Capabilities());
  EXPECT_EQ(capabilities_of(89), Capabilities({.fp8_gemm = true}));
  EXPECT_EQ(capabilities_of(90), Capabilities({true, true, true, true, true}));
  for (const int blackwell : {100, 120}) {
    EXPECT_EQ(capabilities_of(blackwell),
              Capabilities({.dependent_launch = true, .fp8_gemm = true}));
  }
}

TEST(CudaPlanner, NamesAWeightThatHasNoKernel) {
  const CudaPlanner planner(kH200, {}, {});
  EXPECT_NO_THROW(planner.check_weight({"head", 1001, 64}));
  EXPECT_THAT([&] { planner.check_weight({"down", 64, 100}); },
              ThrowsMessage<Error>(HasSubstr("the input of down is 100 wide")));
  EXPECT_THAT([&] { planner.check_weight({"gate_up", 200, 64, ActivationFn::kSwiGlu}); },
              ThrowsMessage<Error>(HasSubstr("the output of gate_up is 100 wide")));
}

TEST(CudaPlanner, RefusesMoreChoicesThanRoutingCounts) {
  const CudaPlanner planner(kH200, {}, {});
  WorkspaceNeeds needs = {.limits = {.rows = 1 << 24, .sequences = 1},
                          .moe = {.experts = {64}, .top_k = 8, .hidden = 8, .intermediate = 8}};
  EXPECT_NO_THROW(planner.workspace_bytes(needs));
  needs.moe.dp_size = 8;
  EXPECT_THAT([&] { planner.workspace_bytes(needs); },
              ThrowsMessage<Error>(HasSubstr("--max-num-batched-tokens")));
}

TEST(CudaPlanner, SplitsAttentionWithinItsBudgetOfSms) {
  const AttentionShape shape = {.query_heads = 8, .kv_heads = 1, .head_dim = 64, .page_size = 64};
  const SequenceSpan sequence = {.query_count = 1, .context_length = 100'000};
  const auto blocks = [&](const DevicePlace& place, int sm_budget) {
    const CudaPlanner planner(kH200, place, {});
    std::vector<std::byte> plan(planner.attention_plan_bytes(shape, {1, 1}));
    planner.plan_attention({.sm_budget = sm_budget}, shape, {&sequence, 1},
                           {.rows = 1, .decode_rows = 1}, plan);
    const int end = reinterpret_cast<const PlanHeader*>(plan.data())->prefill_tiles.offset;
    return (end - sizeof(PlanHeader)) / sizeof(DecodeShare);
  };
  EXPECT_EQ(blocks({}, 0), 132);
  EXPECT_EQ(blocks({.sharers = 2}, 0), 66);
  EXPECT_EQ(blocks({}, 16), 16);
}

TEST(CudaPlanner, CountsTheMemoryOfTheTransportThatWillBeChosen) {
  const CudaPlanner planner(kH200, {}, {});
  EXPECT_EQ(planner.collective_bytes(mesh_of(1, 1), 1, 0), 0);
  // A step's rows twice, and two slots of 32 KiB for each of 64 channels and 4 senders.
  EXPECT_EQ(planner.collective_bytes(mesh_of(1, 4), 4, 3), sizeof(Board) + (128 + 16) * kMebibyte);
  EXPECT_EQ(planner.collective_bytes(mesh_of(4, 1), 4, 3), sizeof(Board));

  // Across hosts only the first TP rank needs any, for the logits.
  MeshOptions options = mesh_of(1, 4);
  EXPECT_EQ(planner.collective_bytes(options, 2, 0), 2 * kMebibyte);
  EXPECT_EQ(planner.collective_bytes(options, 2, 1), 0);
  options.first_local_rank = 2;
  EXPECT_EQ(planner.collective_bytes(options, 2, 2), 0);
}

TEST(MeshPlan, AHostHasItsPartOfEachGroup) {
  MeshOptions options = mesh_of(4, 2);
  options.first_local_rank = 4;
  const std::vector<LocalGroup> groups = local_groups(options, 4);
  ASSERT_EQ(groups.size(), 4);
  EXPECT_EQ(groups[1].name, "tp-6");
  EXPECT_EQ(groups[1].first_rank, 0);
  EXPECT_THAT(groups[1].members, ElementsAre(2, 3));
  EXPECT_EQ(groups[3].name, "dp-1");
  EXPECT_EQ(groups[3].first_rank, 2);
  EXPECT_THAT(groups[3].members, ElementsAre(1, 3));
}

}  // namespace
}  // namespace sailfin::cuda
