#include "backends/moe_runner.h"
#include "backends/quantized_forms.h"

namespace sailfin::harness {
namespace {

using MoeShareTest = MoeRunner;

/// A GPU sizes its passes for even routing.
TEST_P(MoeShareTest, TakesAllTokensAtTheFewLocalExpertsOrNone) {
  HostRouting routing = {.options = {.experts = {16}, .top_k = 2, .renormalizes = true},
                         .expert_map = std::vector(16, kAbsentExpert)};
  routing.expert_map[3] = 1;
  routing.expert_map[9] = 0;
  for (const std::optional<Form>& form :
       {std::optional<Form>(), {kFp8ByChannelAndToken}, {kInt4InActOrder}}) {
    const MoeLayer layer =
        make_experts({.experts = {2}, .hidden = 256, .intermediate = 128, .form = form});
    for (const auto& favoured : {std::vector{3, 9}, {0, 1}}) {
      check_call(layer, routing,
                 make_batch(layer, routing, {.rows = 1100, .tokens = 7, .favoured = favoured}));
    }
  }
}

TEST_P(MoeShareTest, IsRightWhenBlocksClaimTheirTiles) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only on Hopper do they";
  bench().contend();
  const HostRouting routing = {.options = {.experts = {4}, .top_k = 2}};
  for (const std::optional<Form>& form : {std::optional<Form>(), {kFp8ByChannelAndToken}}) {
    const MoeLayer layer =
        make_experts({.experts = {4}, .hidden = 1024, .intermediate = 1024, .form = form});
    for (const int rows : {200, 1500}) {
      check_call(layer, routing, make_batch(layer, routing, {.rows = rows, .tokens = 7}));
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(MoeShareTest);

}  // namespace
}  // namespace sailfin::harness
