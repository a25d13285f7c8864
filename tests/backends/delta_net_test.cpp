#include <algorithm>
#include <array>

#include "backends/delta_net_runner.h"

namespace sailfin::harness {
namespace {

class DeltaNetTest : public OpTest {
 protected:
  void SetUp() override {
    OpTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    if (bench().activation_type() != bench().type()) GTEST_SKIP() << "the op has no other type";
  }

  /// A CPU gets small heads that are no whole vectors.
  DeltaNetShape shape(int undo_rows = 1, int key_heads = 2, int value_heads = 6) {
    if (bench().takes_any_shape()) return {key_heads, value_heads, 24, 21, 4, undo_rows};
    return {key_heads, value_heads, 128, 128, 4, undo_rows};
  }

  /// Takes the whole text in spans of random sizes, of which the short ones end in rejected drafts.
  /// Gives each position's output.
  std::vector<float> walk(DeltaNetRunner& runner, int length, int undo_rows, int longest) {
    std::vector<float> outputs;
    for (int position = 0; position < length;) {
      const int most = random().chance(0.8) ? undo_rows : longest;
      const int rows = std::min(random().integer(1, most), length - position);
      // Even the first row is computed again now and then.
      const int kept = rows > undo_rows ? rows : random().integer(0, rows);
      const HostMatrix output = runner.run_and_check({{.begin = position,
                                                       .end = position + rows,
                                                       .first_wrong = position + std::max(kept, 1),
                                                       .wrong_part = random().integer(1, 4)}});
      outputs.insert(outputs.end(), output.row(0), output.row(kept));
      position += kept;
    }
    return outputs;
  }
};

TEST_P(DeltaNetTest, DecodesOneRowAfterAnother) {
  DeltaNetRunner runner(bench(), random(), shape(), 14, 3);
  for (int position = 0; position < 14; ++position)
    runner.run_and_check({{0, position, position + 1}});
}

TEST_P(DeltaNetTest, PrefillsAtTheEdgesOfChunksAndGoesOn) {
  constexpr std::array kLengths = {2, 3, 17, 32, 33, 63, 64, 65, 128, 129, 200};
  DeltaNetRunner runner(bench(), random(), shape(), 245, 750);
  std::vector<DeltaSpan> spans;
  spans.reserve(kLengths.size());
  for (const int length : kLengths) spans.push_back({static_cast<int>(spans.size()), 0, length});
  runner.run_and_check(spans);
  for (const int rows : {1, 40, 3, 1}) {
    for (DeltaSpan& span : spans) span = {span.state, span.end, span.end + rows};
    runner.run_and_check(spans);
  }
}

TEST_P(DeltaNetTest, TakesAnyGroupDecayAndGate) {
  const auto check = [&](const DeltaNetShape& shape, DeltaOptions options) {
    SCOPED_TRACE(::testing::Message() << shape.value_heads << " heads, decay " << options.decay);
    DeltaNetRunner runner(bench(), random(), shape, 160, 160, options);
    runner.run_and_check({{0, 0, 150}, {1, 0, 5}});
    runner.run_and_check({{0, 150, 151}, {1, 5, 100}});
  };
  check(shape(1, 1, 1), {.decay = 1e-4F, .has_sigmoid_gate = true});
  check(shape(1, 3, 6), {.decay = 2, .is_fused = true});
  check(shape(1, 1, 8), {.decay = 300});
  check(shape(1, 1, 2), {.repeats_token = true});
  if (bench().takes_any_shape()) check({1, 2, 128, 64, 2, 1}, {});
}

TEST_P(DeltaNetTest, KeepsNoTraceOfRejectedDrafts) {
  for (const int undo_rows : {1, 2, 4, 1 + kMostDrafts}) {
    SCOPED_TRACE(::testing::Message() << "spans of up to " << undo_rows << " may be undone");
    DeltaNetRunner runner(bench(), random(), shape(undo_rows, 1, 2), 300, 50);
    walk(runner, 300, undo_rows, 50);
  }
}

TEST_P(DeltaNetTest, GivesTheSameBitsHoweverTheTextIsCut) {
  also_tune("deterministic=1");
  DeltaNetRunner runner(bench(), random(), shape(6, 1, 2), 200, 200);
  const std::vector<float> whole = runner.run_and_check({{0, 0, 200}}).values;
  for (const int longest : {6, 20, 90}) EXPECT_TRUE(walk(runner, 200, 6, longest) == whole);
}

TEST_P(DeltaNetTest, GivesTheSameBitsWithAnyNumberOfWarps) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "it has no warps";
  constexpr int kRows = 4;
  for (const std::string warps : {"delta_warps=2", "delta_warps=4"}) {
    also_tune(warps + ",deterministic=1");
    DeltaNetRunner runner(bench(), random(), shape(kRows, 1, 2), 120, 120);
    // A deterministic prefill has all the warps, whatever the tuning.
    const std::vector<float> whole = runner.run_and_check({{0, 0, 120}}).values;
    EXPECT_TRUE(walk(runner, 120, kRows, kRows) == whole) << warps;
  }
}

TEST_P(DeltaNetTest, PrefillsAndSnapshotsWithFewWarps) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "it has no warps";
  constexpr int kRows = 4;
  for (const std::string warps : {"delta_warps=2", "delta_warps=4"}) {
    also_tune(warps);
    DeltaNetRunner runner(bench(), random(), shape(kRows, 1, 2), 120, 120);
    walk(runner, 120, kRows, 50);
    for (int position = 0; position < 24; position += 3) {
      runner.run_and_check({{0, position, position + kRows, DeltaSpan::kOwn, 1, 16, position + 3}});
    }
    runner.run_and_check({{2, 16, 17, 1}, {3, 16, 56, 1}});
  }
}

TEST_P(DeltaNetTest, SnapshotsAPrefillAnywhere) {
  DeltaNetRunner runner(bench(), random(), shape(1, 1, 2), 220, 160);
  for (const int position : {21, 22, 23, 48, 84, 85, 169, 170}) {
    runner.run_and_check({{0, 0, 20}});
    runner.run_and_check({{0, 20, 170, DeltaSpan::kOwn, 1, position}});
    // The snapshot serves twice, and stays as it is.
    for (const int rows : {1, 45}) {
      runner.run_and_check({{2, position, position + rows, 1}, {3, position, position + 2, 1}});
    }
    runner.run_and_check({{0, 170, 171}, {2, position + 45, position + 46}});
  }
}

TEST_P(DeltaNetTest, SnapshotsADecodeOnlyAtItsPosition) {
  constexpr int kRows = 4;
  constexpr int kPosition = 16;
  DeltaNetRunner runner(bench(), random(), shape(kRows, 1, 2), 60, 50);
  for (const int accepted : {1, 2, 3, kRows}) {
    // Those rows that first reach the position are rejected, and the steps go on past it.
    for (int position = 0; position < kPosition + 8; position += accepted) {
      runner.run_and_check(
          {{0, position, position + kRows, DeltaSpan::kOwn, 1, kPosition, position + accepted}});
    }
    runner.run_and_check({{2, kPosition, kPosition + 1, 1}, {3, kPosition, kPosition + 40, 1}});
    runner.run_and_check({{1, 0, 7}});
  }
}

TEST_P(DeltaNetTest, LetsNoFaultReachEarlierRowsOrASnapshot) {
  DeltaNetRunner runner(bench(), random(), shape(1, 1, 2), 150, 200);
  for (int part = 0; part < 5; ++part) {
    runner.run_and_check({{0, 0, 150, DeltaSpan::kOwn, 1, 80, 83, part}, {2, 0, 40}});
    runner.run_and_check({{2, 80, 90, 1}});
  }
}

TEST_P(DeltaNetTest, TakesInLoggedRowsBeforeAPrefill) {
  DeltaNetRunner runner(bench(), random(), shape(12, 1, 2), 90, 80);
  for (const int kept : {1, 8, 12}) {
    runner.run_and_check({{0, 0, 12, DeltaSpan::kOwn, kNoState, 0, kept}});
    runner.run_and_check({{0, kept, kept + 70, DeltaSpan::kOwn, 1, kept + 2}});
    runner.run_and_check({{2, kept + 2, kept + 5, 1}, {0, kept + 70, kept + 71}});
  }
}

TEST_P(DeltaNetTest, ServesMoreSpansThanTheGpuHasRoomFor) {
  bench().contend();
  for (const char* tuning : {"", "deterministic=1"}) {
    also_tune(tuning);
    DeltaNetRunner runner(bench(), random(), shape(), 300, 520);
    std::vector<DeltaSpan> spans = {{0, 0, 290}};
    for (int state = 1; state < 6; ++state) {
      spans.push_back({state, 0, 35 + state, DeltaSpan::kOwn, 6 + state, 16});
    }
    runner.run_and_check(spans);
    for (DeltaSpan& span : spans) span = {span.state, span.end, span.end + 1};
    spans.push_back({7, 16, 20});
    runner.run_and_check(spans);
  }
}

TEST_P(DeltaNetTest, ReplaysOneGraphForAnySpans) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "it has no graphs";
  DeltaNetRunner runner(bench(), random(), shape(4), 20, 12);
  const Step bounds = {.decode_rows = 4};
  runner.prepare({}, bounds);
  runner.launch();
  const auto graph = bench().stream().capture([&] { runner.launch(); });
  for (const std::vector<DeltaSpan>& spans : {std::vector<DeltaSpan>{{0, 0, 4}, {1, 0, 1}},
                                              {{1, 1, 5}, {2, 0, 3}, {0, 2, 6}, {3, 0, 1}},
                                              {{0, 6, 7}}}) {
    runner.prepare(spans, bounds);
    bench().stream().replay(*graph);
    runner.check();
  }
}

SAILFIN_ON_ALL_BACKENDS(DeltaNetTest);

}  // namespace
}  // namespace sailfin::harness
