#include "backends/cuda/plans/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "backends/cuda/plans/shared_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr AttentionShape kLlama = {32, 8, 128, 64};

/// The plan of some spans, in no more room than their limits give.
struct Plan {
  Plan(const AttentionShape& shape, std::vector<SequenceSpan> spans, const Gpu& gpu = kH200,
       const Tuning& tuning = {})
      : planner(gpu, tuning, shape) {
    for (SequenceSpan& span : spans) {
      span.first_row = std::exchange(step.rows, step.rows + span.query_count);
      step.shares_keys = step.shares_keys || span.shared[0].end > 0;
    }
    step.fit_to_spans(spans);
    bytes.resize(planner.plan_bytes({step.rows, static_cast<int>(spans.size())}));
    planner.write(spans, step, bytes);
  }

  template <typename T>
  std::span<const T> section(PlanSection PlanHeader::* member) const {
    const PlanSection& place = reinterpret_cast<const PlanHeader*>(bytes.data())->*member;
    return {reinterpret_cast<const T*>(bytes.data() + place.offset),
            static_cast<std::size_t>(place.count)};
  }
  auto tiles() const { return section<PrefillTile>(&PlanHeader::prefill_tiles); }
  auto cuts() const { return section<CutQueries>(&PlanHeader::cut_queries); }

  AttentionPlanner planner;
  Step step;
  std::vector<std::byte> bytes;
};

std::vector<SequenceSpan> random_spans(std::mt19937& random) {
  const auto up_to_a_power = [&](int bits) -> int {
    return 1 + random() % (1U << random() % (bits + 1));
  };
  std::vector<SequenceSpan> spans(up_to_a_power(7));
  const int row_bits = random() % 11;
  for (SequenceSpan& span : spans) {
    span.query_count = up_to_a_power(row_bits);
    span.slack = span.is_decode() ? random() % (kMostSlack + 1) : 0;
    span.context_length = span.query_count + span.slack + up_to_a_power(17) - 1;
  }
  return spans;
}

/// The pieces of a tile must follow each other, and each must have slots of its own.
void expect_sound_pieces(const Plan& plan, const AttentionShape& shape) {
  std::map<std::pair<int, int>, std::map<int, PrefillTile>> pieces;
  for (const PrefillTile& tile : plan.tiles()) {
    ASSERT_LT(tile.first_key, tile.end_key);
    pieces[{tile.first_row, tile.first_query}][tile.first_key] = tile;
  }
  std::set<int> slots;
  for (const CutQueries& cut : plan.cuts()) {
    const auto& own = pieces.at({cut.bundle.first_row, cut.first_query});
    ASSERT_EQ(std::ssize(own), cut.pieces);
    const int kv_head = cut.bundle.first_head / group_size(shape);
    int slot = cut.first_slot;
    int key = own.begin()->first;
    for (const auto& [first_key, tile] : own) {
      ASSERT_EQ(first_key, std::exchange(key, tile.end_key));
      ASSERT_EQ(first_prefill_slot(tile.partial, kv_head, shape.kv_heads), slot);
      ASSERT_LE(slot + cut.queries, plan.planner.most_slots(plan.step.rows));
      ASSERT_TRUE(slots.insert(std::exchange(slot, slot + cut.stride)).second);
    }
  }
  const auto is_piece = [](const PrefillTile& tile) { return tile.partial != kWholeTile; };
  EXPECT_EQ(std::ssize(slots), std::ranges::count_if(plan.tiles(), is_piece) * shape.kv_heads);
}

TEST(AttentionPlanTest, AnyStepFitsItsRoom) {
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    AttentionShape shape = kLlama;
    shape.kv_heads = 1 + random() % 8;
    shape.query_heads = shape.kv_heads * (1 + random() % 20);
    if (seed % 5 == 0) shape.window = 1 + random() % 5000;
    if (seed % 5 == 1) shape.sparse = {16, 128, 0, 1};
    const Gpu gpu = seed % 3 == 0 ? Gpu{.multiprocessors = 58} : kH200;
    const Plan plan(shape, random_spans(random), gpu,
                    Tuning(seed % 7 == 0 ? "deterministic=1" : ""));
    ASSERT_NO_FATAL_FAILURE(expect_sound_pieces(plan, shape));
  }
}

/// Each query of a row that shares must find one partial for each piece of its shared keys.
void expect_sound_sharing(const Plan& plan, const AttentionShape& shape) {
  struct Partial {
    int row, head, first_key, end_key;
  };
  const int group = group_size(shape);
  const auto group_rows = plan.section<std::int32_t>(&PlanHeader::group_rows);
  std::vector<Partial> slots(plan.planner.most_slots(plan.step.rows));
  for (const PrefillTile& tile : plan.section<PrefillTile>(&PlanHeader::shared_tiles)) {
    const int queries = tile.rows * group;
    for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
      for (int query = tile.first_query;
           query < std::min(tile.first_query + kPrefillQueries, queries); ++query) {
        Partial& slot = slots.at(tile.partial + kv_head * queries + query);
        ASSERT_EQ(slot.end_key, 0);
        slot = {group_rows[tile.first_row + query / group], kv_head * group + query % group,
                tile.first_key, tile.end_key};
      }
    }
  }
  for (const SharingRow& row : plan.section<SharingRow>(&PlanHeader::sharing_rows)) {
    for (const int head : {0, shape.query_heads - 1}) {
      int key = 0;
      for (const auto& [first_slot, pieces, queries] : row.levels) {
        for (int piece = 0; piece < pieces; ++piece) {
          const Partial& slot = slots.at(
              first_slot + (piece * shape.kv_heads + head / group) * queries + head % group);
          ASSERT_EQ(std::tuple(slot.row, slot.head, slot.first_key),
                    std::tuple(row.row, head, std::exchange(key, slot.end_key)));
        }
      }
      ASSERT_GT(key, 0);
    }
  }
}

TEST(AttentionPlanTest, AnySharingFitsItsRoom) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    AttentionShape shape = kLlama;
    shape.kv_heads = 1 + random() % 8;
    shape.query_heads = shape.kv_heads * (1 + random() % 20);
    std::vector<SequenceSpan> spans(2 + random() % (2U << random() % 10));
    const int most_rows = 1 << random() % 6;
    const int fan = 2 + random() % 9;
    const int length = kSharedKeysStep * (1 + random() % (1U << random() % 8));
    for (int index = 0; index < std::ssize(spans); ++index) {
      spans[index] = {.query_count = 1 + static_cast<int>(random() % most_rows),
                      .context_length = 3 * length + kMostDecodeRows,
                      .shared = {{{index / fan / fan / fan, length},
                                  {index / fan / fan, 2 * length},
                                  {index / fan, 3 * length}}}};
    }
    const Plan plan(shape, spans, seed % 3 == 0 ? Gpu{.multiprocessors = 58} : kH200);
    ASSERT_NO_FATAL_FAILURE(expect_sound_pieces(plan, shape));
    ASSERT_NO_FATAL_FAILURE(expect_sound_sharing(plan, shape));
  }
}

TEST(AttentionPlanTest, CutsASharedPrefixToFillTheGpu) {
  for (const int count : {2, 16, 128, 200}) {
    const Plan plan(kLlama, std::vector(count, SequenceSpan{.query_count = 1,
                                                            .context_length = 17'000,
                                                            .shared = {{{0, 16'384}}}}));
    const int items =
        std::ssize(plan.section<PrefillTile>(&PlanHeader::shared_tiles)) * kLlama.kv_heads;
    EXPECT_GT(items, 0.8 * round_up(items, kH200.multiprocessors)) << count;
  }
}

TEST(AttentionPlanTest, CutsAShortPrefillAfterALongPrefixToFillTheGpu) {
  for (const int rows : {33, 200, 500}) {
    const Plan plan(kLlama, {{.query_count = rows, .context_length = 120'000}});
    const int items = std::ssize(plan.tiles()) * kLlama.kv_heads;
    EXPECT_GT(items, 0.9 * round_up(items, kH200.multiprocessors)) << rows;
  }
}

TEST(AttentionPlanTest, LeavesWholePromptsUncut) {
  for (const int rows : {512, 1000, 8192}) {
    EXPECT_TRUE(Plan(kLlama, {{.query_count = rows, .context_length = rows}}).cuts().empty())
        << rows;
  }
}

TEST(AttentionPlanTest, RefusesASpanBeyondTheStepsScalars) {
  Plan plan(kLlama, {{.query_count = 4, .context_length = 100}});
  for (const int rows : {5, 33}) {
    const SequenceSpan span = {.query_count = rows, .context_length = 100};
    EXPECT_THROW(plan.planner.write({&span, 1}, plan.step, plan.bytes), Error);
  }
}

TEST(AttentionPlan, APortableDecodeHasABlockForEachSmThatFillsItsSharedMemory) {
  constexpr int kWarpKib = kDecodeRingBytes / kPortableDecodeWarps / 1024;
  for (const int kib : {99, 163}) {
    const Gpu gpu = {.multiprocessors = 108, .shared_bytes = kib * 1024};
    const DecodeGrid grid =
        AttentionPlanner(gpu, {}, kLlama).decode_grid({.rows = 4, .decode_rows = 1});
    EXPECT_EQ(grid.blocks, 108);
    EXPECT_EQ(grid.warps, kib / kWarpKib);
  }
}

}  // namespace
}  // namespace sailfin::cuda
