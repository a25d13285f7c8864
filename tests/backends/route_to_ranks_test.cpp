#include <algorithm>
#include <cmath>

#include "backends/harness.h"
#include "backends/moe_reference.h"

namespace sailfin::harness {
namespace {

class RouteToRanksTest : public OpTest {
 protected:
  /// `slots` may be empty. Ranks from 31 on share bits, and some experts have two holders.
  void check(const HostRouting& routing, const HostMatrix& logits,
             const std::vector<std::int32_t>& slots) {
    std::vector<std::int32_t> holders(logits.columns);
    for (int expert = 0; expert < logits.columns; ++expert) {
      holders[expert] = destination_bit(expert) | (expert % 5 == 4 ? destination_bit(30) : 0);
    }
    RouteToRanksArgs args = {.logits = bench().upload(logits, DType::kFloat32),
                             .routing = routing.options,
                             .cache_slots = slots.empty() ? nullptr : bench().upload(slots),
                             .holders = bench().upload(holders),
                             .destinations = bench().upload(std::vector(logits.rows, 0x5555))};
    if (!routing.selection_bias.empty()) {
      args.routing.selection_bias = bench().upload(routing.selection_bias);
    }
    const WorkspaceNeeds needs = {.limits = {static_cast<std::int32_t>(logits.rows), 1},
                                  .moe = {args.routing.experts, args.routing.top_k, 64, 64}};
    bench().ops().route_to_ranks(bench().context(needs), args);

    std::vector<std::int32_t> expected(logits.rows, kNoCacheSlot);
    for (int row = 0; row < logits.rows; ++row) {
      if (!slots.empty() && slots[row] == kNoCacheSlot) continue;
      expected[row] = 0;
      for (const int expert : route(routing, logits.row(row)).experts) {
        expected[row] |= holders[expert];
      }
    }
    EXPECT_EQ(bench().download(args.destinations, logits.rows), expected);
  }

  HostMatrix clear_logits(const HostRouting& routing, int rows) {
    HostMatrix logits(rows, routing.options.experts.value);
    for (int row = 0; row < rows; ++row) {
      do {
        std::generate_n(logits.row(row), logits.columns, [&] { return random().uniform(-2, 2); });
      } while (!route(routing, logits.row(row)).is_clear);
    }
    return logits;
  }
};

TEST_P(RouteToRanksTest, JoinsTheHoldersOfARowsExperts) {
  for (const auto& [experts, top_k] : {std::pair{1, 1}, {8, 2}, {60, 4}, {200, 8}}) {
    for (const Scoring scoring : {Scoring::kSoftmax, Scoring::kSigmoid}) {
      SCOPED_TRACE(::testing::Message() << top_k << " of " << experts);
      HostRouting routing = {.options = {.experts = {experts}, .top_k = top_k, .scoring = scoring}};
      check(routing, clear_logits(routing, 1), {});
      routing.selection_bias = random().matrix(1, experts, DType::kFloat32, 0.1F).values;
      check(routing, clear_logits(routing, 301), {});
    }
  }
}

TEST_P(RouteToRanksTest, PaddingGoesNowhere) {
  const HostRouting routing = {.options = {.experts = {8}, .top_k = 2}};
  HostMatrix logits = clear_logits(routing, 5);
  std::fill_n(logits.row(4), 8, NAN);
  check(routing, logits, {7, kNoCacheSlot, 0, 3, kNoCacheSlot});
}

TEST_P(RouteToRanksTest, BreaksTiesAsTheExpertsDo) {
  HostMatrix logits(2, 20);
  logits.row(1)[17] = 1;
  check({.options = {.experts = {20}, .top_k = 3}}, logits, {});
}

SAILFIN_ON_ALL_BACKENDS(RouteToRanksTest);

}  // namespace
}  // namespace sailfin::harness
