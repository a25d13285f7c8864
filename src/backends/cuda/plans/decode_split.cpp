#include "backends/cuda/plans/decode_split.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace sailfin::cuda {
namespace {

// All lengths here count tiles of kKeyTile keys.

/// Starting and ending a unit costs a block about as much as this many tiles.
constexpr int kUnitCost = 8;
/// Below this, merging pieces costs more than cutting saves.
constexpr int kSmallestPiece = 8;
/// Up to here, a unit is faster whole than cut in any way.
constexpr int kLongestUncut = 16;

int first_tile(const DecodeSequence& sequence) { return sequence.first_key / kKeyTile; }

int tile_count(const DecodeSequence& sequence) {
  return ceil_div(sequence.end_key, kKeyTile) - first_tile(sequence);
}

bool has_work(const DecodeShare& share) { return share.last_unit >= share.first_unit; }

/// Appends pieces of units to shares, in order.
class ShareWriter {
 public:
  explicit ShareWriter(std::span<DecodeShare> shares) : shares_(shares) {
    std::ranges::fill(shares, DecodeShare());
  }

  /// Gives tiles `begin` up to `end` of a unit to the current share.
  void add(const DecodeSequence& sequence, int unit, int begin, int end) {
    DecodeShare& share = shares_[current_];
    if (begin == 0) unit_start_ = current_;
    if (!has_work(share)) {
      share.first_unit = unit;
      share.first_sequence = sequence;
      share.first_sequence.first_key =
          std::max((first_tile(sequence) + begin) * kKeyTile, sequence.first_key);
    }
    share.last_unit = unit;
    share.end_key = std::min((first_tile(sequence) + end) * kKeyTile, sequence.end_key);
    if (end == tile_count(sequence) && begin > 0) number_pieces(unit);
  }

  void next_share() {
    if (has_work(shares_[current_])) ++current_;
  }

 private:
  void number_pieces(int unit) {
    const int count = current_ - unit_start_ + 1;
    for (int index = 0; index < count; ++index) {
      DecodeShare& share = shares_[unit_start_ + index];
      (share.first_unit == unit ? share.first_piece : share.last_piece) = {partials_, index, count};
    }
    partials_ += count;
  }

  std::span<DecodeShare> shares_;
  int current_ = 0;
  int unit_start_ = 0;
  int partials_ = 0;
};

template <typename CountPieces>
void give_each_piece_a_share(std::span<const DecodeSequence> sequences, int bundles,
                             std::span<DecodeShare> shares, CountPieces count_pieces) {
  ShareWriter writer(shares);
  int unit = 0;
  for (int bundle = 0; bundle < bundles; ++bundle) {
    for (const DecodeSequence& sequence : sequences) {
      const std::int64_t tiles = tile_count(sequence);
      const int pieces = count_pieces(tiles);
      for (int piece = 0; piece < pieces; ++piece) {
        writer.next_share();
        writer.add(sequence, unit, tiles * piece / pieces, tiles * (piece + 1) / pieces);
      }
      ++unit;
    }
  }
}

/// Lays all units end to end and cuts the line at equal distances, or at a unit's end nearby.
void cut_the_line(std::span<const DecodeSequence> sequences, int bundles, std::int64_t total_cost,
                  std::span<DecodeShare> shares) {
  const std::int64_t count = std::ssize(shares);
  ShareWriter writer(shares);
  std::int64_t start = 0;
  std::int64_t next_cut = 1;
  int unit = 0;
  for (int bundle = 0; bundle < bundles; ++bundle) {
    for (const DecodeSequence& sequence : sequences) {
      const int tiles = tile_count(sequence);
      int begin = 0;
      for (; next_cut < count; ++next_cut) {
        const std::int64_t cut = total_cost * next_cut / count - start - kUnitCost;
        const bool is_near_end =
            tiles <= kLongestUncut ? 2 * cut > tiles - kUnitCost : cut > tiles - kSmallestPiece;
        if (is_near_end) break;
        if (tiles > kLongestUncut && cut - begin >= kSmallestPiece) {
          writer.add(sequence, unit, begin, cut);
          begin = cut;
        }
        writer.next_share();
      }
      writer.add(sequence, unit++, begin, tiles);
      start += kUnitCost + tiles;
    }
  }
}

int pieces_of_at_most(int longest, int tiles) {
  return tiles <= kLongestUncut ? 1 : ceil_div(tiles, longest);
}

}  // namespace

void balance_decode(std::span<const DecodeSequence> sequences, int bundles,
                    std::span<DecodeShare> shares) {
  std::int64_t total_cost = 0;
  for (const DecodeSequence& sequence : sequences) {
    total_cost += std::int64_t{bundles} * (kUnitCost + tile_count(sequence));
  }
  const auto fits = [&](int longest) {
    std::int64_t pieces = 0;
    for (const DecodeSequence& sequence : sequences) {
      pieces += pieces_of_at_most(longest, tile_count(sequence));
    }
    return pieces * bundles <= std::ssize(shares);
  };

  // One piece for each block is fastest, if that leaves no piece much longer than a fair share.
  int low = kLongestUncut;
  int high = std::max<int>(total_cost / std::ssize(shares) * 5 / 4 + kSmallestPiece, low);
  if (!fits(high)) return cut_the_line(sequences, bundles, total_cost, shares);
  while (low < high) {
    const int middle = (low + high) / 2;
    if (fits(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  give_each_piece_a_share(sequences, bundles, shares,
                          [high](int tiles) { return pieces_of_at_most(high, tiles); });
}

void spread_shares(std::span<DecodeShare> shares) {
  const std::size_t busy = std::ranges::count_if(shares, has_work);
  for (std::size_t i = busy; i-- > 0;) std::swap(shares[i], shares[i * shares.size() / busy]);
}

void split_decode(std::span<const DecodeSequence> sequences, int bundles, int split,
                  std::span<DecodeShare> shares) {
  give_each_piece_a_share(sequences, bundles, shares,
                          [split](int tiles) { return std::min(split, tiles); });
}

}  // namespace sailfin::cuda
