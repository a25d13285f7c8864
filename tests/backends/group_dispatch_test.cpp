#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/test_mesh.h"

namespace sailfin::harness {
namespace {

constexpr Layout kLayouts[] = {{2, 1}, {3, 1}, {4, 1}, {8, 1}, {2, 2}};

struct Traffic {
  /// For each DP rank.
  std::vector<std::int32_t> rows;
  int width = 136;
  int experts = 7;
  /// That a row is bound for a given rank, and that it is padding.
  double bound_chance = 0.4;
  double padding_chance = 0.2;
  bool is_on_side = false;
};

/// All tokens of a group.
struct Tokens {
  std::vector<std::int32_t> destinations;
  HostMatrix hidden;
  HostMatrix logits;

  bool is_bound(int row, int dp_rank) const {
    return destinations[row] != kNoCacheSlot && (destinations[row] >> dp_rank & 1) != 0;
  }
};

struct RankCalls {
  int first_row = 0;
  HostMatrix partials;
  DispatchArgs dispatch;
  CombineArgs combine;
};

class GroupDispatchTest : public MeshTest {
 protected:
  void check(TestMesh& mesh, const Traffic& traffic) {
    SCOPED_TRACE(::testing::PrintToString(traffic.rows));
    const int width = mesh.options.tp_size;
    std::vector<Tokens> tokens(width);
    for (Tokens& group : tokens) group = make_tokens(traffic);
    std::vector<RankCalls> calls(mesh.size());
    for (int rank = 0; rank < mesh.size(); ++rank) {
      calls[rank] = upload(*mesh[rank].bench, traffic, tokens[rank % width], rank / width);
    }
    mesh.run([&](TestRank& rank) {
      RankCalls& own = calls[rank.index];
      std::vector<std::int32_t> rows = traffic.rows;
      own.dispatch.tokens.rows = own.combine.tokens.rows = rows;
      const Context context = traffic.is_on_side ? rank.side_context() : rank.context();
      rank.mesh->dp_group()->dispatch(context, own.dispatch);
      rank.mesh->dp_group()->combine(context, own.combine);
      std::ranges::fill(rows, 0);
    });
    for (int rank = 0; rank < mesh.size(); ++rank) {
      SCOPED_TRACE(::testing::Message() << "rank " << rank);
      expect_dispatched(*mesh[rank].bench, calls[rank].dispatch, tokens[rank % width],
                        rank / width);
      if (traffic.rows[rank / width] > 0) expect_combined(mesh, calls, tokens[rank % width], rank);
    }
  }

 private:
  Tokens make_tokens(const Traffic& traffic) {
    const int total = std::reduce(traffic.rows.begin(), traffic.rows.end());
    Tokens tokens = {std::vector<std::int32_t>(total),
                     random().matrix(total, traffic.width, bench().activation_type()),
                     random().matrix(total, traffic.experts, DType::kFloat32)};
    for (std::int32_t& destinations : tokens.destinations) {
      for (int dp_rank = 0; dp_rank < std::ssize(traffic.rows); ++dp_rank) {
        if (random().chance(traffic.bound_chance)) destinations |= destination_bit(dp_rank);
      }
      if (random().chance(traffic.padding_chance)) destinations = kNoCacheSlot;
    }
    return tokens;
  }

  RankCalls upload(TestBench& own, const Traffic& traffic, const Tokens& tokens, int dp_rank) {
    const DType type = own.activation_type();
    RankCalls calls = {
        .first_row = std::reduce(traffic.rows.begin(), traffic.rows.begin() + dp_rank),
        .partials = random().matrix(tokens.hidden.rows, traffic.width, type)};
    Tokens known = tokens;
    for (int row = 0; row < tokens.hidden.rows; ++row) {
      if (!tokens.is_bound(row, dp_rank)) std::fill_n(calls.partials.row(row), traffic.width, 0);
      if (row >= calls.first_row && row < calls.first_row + traffic.rows[dp_rank]) continue;
      known.destinations[row] = 0x5555;
      std::fill_n(known.hidden.row(row), traffic.width, NAN);
      std::fill_n(known.logits.row(row), traffic.experts, NAN);
    }
    const SharedTokens shared = {.destinations = own.upload(known.destinations)};
    calls.dispatch = {shared, own.upload(known.hidden, type),
                      own.upload(known.logits, DType::kFloat32)};
    calls.combine = {shared, own.upload(calls.partials, type),
                     own.poisoned(traffic.rows[dp_rank], traffic.width, type)};
    return calls;
  }

  static void expect_dispatched(TestBench& own, const DispatchArgs& args, const Tokens& tokens,
                                int dp_rank) {
    EXPECT_EQ(own.download(args.tokens.destinations, tokens.destinations.size()),
              tokens.destinations);
    EXPECT_TRUE(own.download(args.logits).values == tokens.logits.values);
    const HostMatrix hidden = own.download(args.hidden);
    for (int row = 0; row < hidden.rows; ++row) {
      if (!tokens.is_bound(row, dp_rank)) continue;
      ASSERT_TRUE(std::equal(hidden.row(row), hidden.row(row + 1), tokens.hidden.row(row))) << row;
    }
  }

  void expect_combined(TestMesh& mesh, const std::vector<RankCalls>& calls, const Tokens& tokens,
                       int rank) {
    const HostMatrix output = mesh[rank].bench->download(calls[rank].combine.output);
    const std::vector<int> peers = mesh.place_of(rank);
    Comparison comparison;
    for (int row = 0; row < output.rows; ++row) {
      for (int i = 0; i < tokens.hidden.columns; ++i) {
        double sum = 0;
        double magnitude = 0;
        for (const int peer : peers) {
          const float addend = calls[peer].partials.row(calls[rank].first_row + row)[i];
          sum += addend;
          magnitude += std::abs(addend);
        }
        const double tolerance = summation_error(std::ssize(peers), magnitude) +
                                 rounding_error(bench().activation_type(), sum);
        comparison.check(output, row, i, {sum, magnitude > 0 ? tolerance : 0});
      }
    }
  }
};

TEST_P(GroupDispatchTest, TakesUnevenAndEmptyRanks) {
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    for (int round = 0; round < 6; ++round) {
      std::vector<std::int32_t> rows(layout.dp_size);
      for (std::int32_t& count : rows) count = random().integer(1, 40);
      rows[round % layout.dp_size] = 0;
      check(mesh, {.rows = rows, .is_on_side = round >= 3});
    }
    for (const int busy : {0, layout.dp_size - 1}) {
      std::vector<std::int32_t> rows(layout.dp_size);
      rows[busy] = 1;
      check(mesh, {.rows = rows, .bound_chance = 0.7, .padding_chance = 0});
    }
  }
}

TEST_P(GroupDispatchTest, GathersAndScattersRowsThatAreBoundForAll) {
  for (const Layout layout : kLayouts) {
    SCOPED_TRACE(layout);
    TestMesh mesh = connect(options_for(layout));
    std::vector<std::int32_t> rows(layout.dp_size, 9);
    rows.back() = mesh.options.limits.rows;
    check(mesh, {.rows = rows, .width = 1032, .bound_chance = 1, .padding_chance = 0});
  }
}

TEST_P(GroupDispatchTest, RowsThatGoNowhereComeBackAsZeros) {
  TestMesh mesh = connect(options_for({3, 1}));
  check(mesh, {.rows = {4, 4, 4}, .padding_chance = 1});
  check(mesh, {.rows = {2, 5, 1}, .bound_chance = 0});
}

SAILFIN_ON_ALL_TRANSPORTS(GroupDispatchTest);

}  // namespace
}  // namespace sailfin::harness
