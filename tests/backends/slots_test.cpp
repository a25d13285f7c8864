#include <algorithm>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

using Integers = std::vector<std::int32_t>;

constexpr int kSlots = 70;
constexpr int kGroups = 3;
constexpr int kPagesPerSlot = 50;
constexpr int kPageSize = 16;
constexpr int kNewest = 1 + kMostDrafts;
constexpr int kVocabSize = 5;

class SlotsTest : public OpTest {
 protected:
  Integers draw(int count, int most) {
    Integers values(count);
    for (std::int32_t& value : values) value = random().integer(0, most);
    return values;
  }

  SlotState upload_state() {
    lengths_ = draw(kSlots, kPagesPerSlot * kPageSize - kNewest);
    newest_ = draw(kSlots * kNewest, 1000);
    tables_ = draw(kGroups * kSlots * kPagesPerSlot, 1000);
    return {bench().upload(lengths_),
            bench().upload(newest_),
            bench().upload(tables_),
            kSlots,
            kGroups,
            kPagesPerSlot,
            kPageSize};
  }

  void expect_state(const SlotState& state) {
    EXPECT_EQ(bench().download(state.lengths, lengths_.size()), lengths_);
    EXPECT_EQ(bench().download(state.newest, newest_.size()), newest_);
    EXPECT_EQ(bench().download(state.page_tables, tables_.size()), tables_);
  }

  std::int32_t& page(int group, int slot, int index) {
    return tables_[(group * kSlots + slot) * kPagesPerSlot + index];
  }

  Integers lengths_;
  Integers newest_;
  Integers tables_;
};

TEST_P(SlotsTest, RowsComeFromTheHostOrTheSlotAndFindTheirNewPages) {
  const SlotState state = upload_state();
  std::vector<RowSource> sources;
  Integers named;
  Integers new_pages;
  Integers tokens;
  Integers positions;
  std::vector<Integers> cache_slots(kGroups);
  for (const int slot : random().permutation(kSlots)) {
    const bool is_named = random().chance(0.3);
    const int rows = random().integer(1, is_named ? 700 : kNewest);
    const int start = is_named ? random().integer(0, 100) : lengths_[slot];
    const int first_page = random().integer(0, kPagesPerSlot);
    const RowSource& source = sources.emplace_back(
        RowSource{.slot = slot,
                  .first_row = static_cast<int>(tokens.size()),
                  .rows = rows,
                  .start = is_named ? start : RowSource::kFromSlot,
                  .first_token = static_cast<int>(named.size()),
                  .first_page = first_page,
                  .page_count = random().integer(0, kPagesPerSlot - first_page),
                  .first_entry = static_cast<int>(new_pages.size())});
    for (int group = 0; group < kGroups; ++group) {
      for (int index = first_page; index < first_page + source.page_count; ++index) {
        page(group, slot, index) = new_pages.emplace_back(random().integer(0, 1000));
      }
      for (int at = start; at < start + rows; ++at) {
        cache_slots[group].push_back(page(group, slot, at / kPageSize) * kPageSize +
                                     at % kPageSize);
      }
    }
    for (int row = 0; row < rows; ++row) {
      positions.push_back(start + row);
      tokens.push_back(is_named ? named.emplace_back(random().integer(0, 1000))
                                : newest_[slot * kNewest + row]);
    }
  }
  constexpr int kPadding = 300;
  sources.push_back({RowSource::kPadding, static_cast<int>(tokens.size()), kPadding});
  const std::size_t rows = tokens.size() + kPadding;
  tokens.resize(rows);
  positions.resize(rows);

  const PlaceRowsArgs args = {.state = state,
                              .sources = bench().upload(sources),
                              .source_count = static_cast<int>(sources.size()),
                              .named_tokens = bench().upload(named),
                              .new_pages = bench().upload(new_pages),
                              .tokens = bench().poisoned<std::int32_t>(rows),
                              .positions = bench().poisoned<std::int32_t>(rows),
                              .cache_slots = bench().upload(Integers(kGroups * rows)),
                              .most_rows = static_cast<std::int64_t>(rows)};
  bench().ops().place_rows(bench().context(), args);
  EXPECT_EQ(bench().download(args.tokens, rows), tokens);
  EXPECT_EQ(bench().download(args.positions, rows), positions);
  for (int group = 0; group < kGroups; ++group) {
    cache_slots[group].resize(rows, kNoCacheSlot);
    EXPECT_EQ(bench().download(args.cache_slots + group * rows, rows), cache_slots[group]);
  }
  expect_state(state);
}

TEST_P(SlotsTest, ARunKeepsItsDraftsUpToTheFirstThatWasNotDrawn) {
  const SlotState state = upload_state();
  std::vector<SampledRun> runs;
  // The first row is not sampled.
  Integers tokens = {0};
  Integers positions = {0};
  Integers drawn;
  Integers accepted;
  std::vector<std::uint32_t> counts(std::size_t{kSlots} * kVocabSize, kInPrompt);
  auto* const first_counts = bench().upload(counts);
  for (const int slot : random().permutation(kSlots)) {
    const int drafts = random().integer(0, kMostDrafts);
    const int right = accepted.emplace_back(random().integer(0, drafts));
    const SampledRun& run = runs.emplace_back(SampledRun{
        slot, static_cast<int>(tokens.size()), static_cast<int>(drawn.size()), drafts, slot % 2});
    for (int row = 0; row <= drafts; ++row) {
      // Where a draft's own draw fails, that alone rejects it.
      const bool is_wrong = row == right + 1 && slot % 7 != 0;
      tokens.push_back(row == 0 ? 0 : (drawn.back() + (is_wrong ? 1 : 0)) % kVocabSize);
      positions.push_back(slot + row);
      const bool fails = slot % 7 == 0 && row >= (right == 0 ? 0 : right + 1);
      drawn.push_back(fails ? kNoToken : random().integer(0, kVocabSize - 1));
      if (row <= right && drawn.back() != kNoToken) {
        counts[slot * kVocabSize + drawn.back()] += run.has_penalties;
      }
    }
    lengths_[slot] = slot + right + 1;
    newest_[std::size_t{kNewest} * slot] = std::max(drawn[run.first_sample + right], 0);
  }

  runs.push_back({.slot = RowSource::kPadding});

  const Buffer results = bench().device().allocate_host(drawn.size() * sizeof(SampleResult));
  const CommitTokensArgs args = {.state = state,
                                 .runs = bench().upload(runs),
                                 .run_count = kSlots + 1,
                                 .tokens = bench().upload(tokens),
                                 .positions = bench().upload(positions),
                                 .drawn = bench().upload(drawn),
                                 .token_counts = first_counts,
                                 .results = reinterpret_cast<SampleResult*>(results.get()),
                                 .vocab_size = kVocabSize};
  bench().ops().commit_tokens(bench().context(), args);
  expect_state(state);
  EXPECT_EQ(bench().download(args.token_counts, counts.size()), counts);
  for (int index = 0; index < kSlots; ++index) {
    EXPECT_EQ(args.results[runs[index].first_sample].accepted_drafts, accepted[index]);
  }
}

SAILFIN_ON_ALL_BACKENDS(SlotsTest);

}  // namespace
}  // namespace sailfin::harness
