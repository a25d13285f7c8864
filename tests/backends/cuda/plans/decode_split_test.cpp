#include "backends/cuda/plans/decode_split.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace sailfin::cuda {
namespace {

constexpr int kBundles = 8;
constexpr int kBlocks = 264;

struct Piece {
  int first_key;
  int end_key;
  DecodePiece place;
};

/// The pieces of each unit and the keys of each block, as the kernel reads them from the shares.
struct Walk {
  Walk(const std::vector<DecodeSequence>& sequences, const std::vector<DecodeShare>& shares)
      : pieces(sequences.size() * kBundles) {
    for (const DecodeShare& share : shares) {
      int& keys = block_keys.emplace_back();
      for (int unit = share.first_unit; unit <= share.last_unit; ++unit) {
        const DecodeSequence& sequence = sequences[unit % sequences.size()];
        Piece piece = {sequence.first_key, sequence.end_key, {}};
        if (unit == share.last_unit) piece = {piece.first_key, share.end_key, share.last_piece};
        if (unit == share.first_unit) {
          piece = {share.first_sequence.first_key, piece.end_key, share.first_piece};
        }
        keys += piece.end_key - piece.first_key;
        pieces[unit].push_back(piece);
      }
    }
  }

  std::vector<std::vector<Piece>> pieces;
  std::vector<int> block_keys;
};

void expect_each_key_once(const std::vector<DecodeSequence>& sequences,
                          const std::vector<DecodeShare>& shares) {
  const Walk walk(sequences, shares);
  std::set<int> partials;
  for (std::size_t unit = 0; unit < walk.pieces.size(); ++unit) {
    const std::vector<Piece>& pieces = walk.pieces[unit];
    int key = sequences[unit % sequences.size()].first_key;
    for (int index = 0; const Piece& piece : pieces) {
      ASSERT_EQ(piece.first_key, key);
      ASSERT_GT(piece.end_key, key);
      key = piece.end_key;
      ASSERT_EQ(piece.place.count, std::ssize(pieces));
      if (pieces.size() == 1) continue;
      ASSERT_EQ(piece.place.index, index);
      ASSERT_EQ(piece.place.first_partial, pieces[0].place.first_partial);
      ASSERT_TRUE(index == 0 || piece.first_key % kKeyTile == 0);
      ASSERT_LT(piece.place.first_partial + index, 2 * std::ssize(shares));
      ASSERT_TRUE(partials.insert(piece.place.first_partial + index++).second);
    }
    ASSERT_EQ(key, sequences[unit % sequences.size()].end_key);
  }
}

std::vector<DecodeSequence> random_batch(std::mt19937& random) {
  const auto up_to_a_power = [&](int bits) { return 1 + random() % (1U << random() % (bits + 1)); };
  std::vector<DecodeSequence> sequences(up_to_a_power(9));
  for (DecodeSequence& sequence : sequences) {
    sequence.end_key = up_to_a_power(16);
    sequence.first_key = random() % 4 == 0 ? random() % sequence.end_key : 0;
  }
  return sequences;
}

TEST(DecodeSplitTest, CoversEveryKeyOfAnyBatchOnce) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::vector<DecodeSequence> sequences = random_batch(random);
    std::vector<DecodeShare> shares(1 + random() % (2UL * kBlocks));
    balance_decode(sequences, kBundles, shares);
    ASSERT_NO_FATAL_FAILURE(expect_each_key_once(sequences, shares));
    spread_shares(shares);
    ASSERT_NO_FATAL_FAILURE(expect_each_key_once(sequences, shares));

    const int split = 1 + random() % 8;
    shares.resize(sequences.size() * kBundles * split);
    split_decode(sequences, kBundles, split, shares);
    ASSERT_NO_FATAL_FAILURE(expect_each_key_once(sequences, shares));
  }
}

TEST(DecodeSplitTest, SpreadsFewPiecesOverTheWholeGrid) {
  const std::vector<DecodeSequence> sequences = {{.end_key = 2048}};
  std::vector<DecodeShare> shares(128);
  balance_decode(sequences, kBundles, shares);
  spread_shares(shares);
  const std::vector<int> keys = Walk(sequences, shares).block_keys;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    EXPECT_EQ(keys[block], block % 2 == 0 ? 256 : 0) << block;
  }
}

TEST(DecodeSplitTest, OneLongSequenceAmongShortOnesHoldsNoBlockUp) {
  std::vector<DecodeSequence> sequences(128, {.end_key = 200});
  sequences[40].end_key = 50'000;
  std::vector<DecodeShare> shares(kBlocks);
  balance_decode(sequences, kBundles, shares);
  const std::vector<int> keys = Walk(sequences, shares).block_keys;
  EXPECT_LT(std::ranges::max(keys), 1.3 * std::accumulate(keys.begin(), keys.end(), 0) / kBlocks);
}

}  // namespace
}  // namespace sailfin::cuda
