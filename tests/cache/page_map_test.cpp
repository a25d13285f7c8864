#include "cache/page_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "sailfin/error.h"

namespace sailfin {
namespace {

constexpr int kPageSize = 4;
constexpr int kPages = 5;

struct Layer {
  int window = 0;
  std::int64_t heads = 1;
  std::size_t head_bytes = 0;
  /// Of a plane that all ranks have whole, or 0.
  std::size_t whole_bytes = 0;
  bool is_recurrent = false;

  CacheNeed need(int rank, int tp_size) const {
    const HeadShare share = {{heads * rank / tp_size, std::max<std::int64_t>(heads / tp_size, 1)},
                             heads};
    const std::size_t bytes = head_bytes * share.own.count;
    if (is_recurrent) {
      const auto unit = static_cast<std::int64_t>(head_bytes);
      return {.state_bytes = 31 * bytes, .heads = share, .state_parts = {30 * unit, unit}};
    }
    CacheNeed need = {window, {bytes, bytes}, 0, 2, share, 2};
    if (whole_bytes > 0) need.planes.push_back(whole_bytes);
    return need;
  }
};

/// The host tiers of one DP rank with a whole prompt in them. It finds bytes as the kernels do.
class Tiers {
 public:
  Tiers(const std::vector<Layer>& layers, int tp_size, int max_length)
      : needs_(needs_of(layers, tp_size)), spec_(needs_.front(), kPageSize, max_length) {
    for (int page = 0; page < spec_.state().pages; ++page) add({Parcel::kState, page});
    for (int group = 0; group < spec_.groups(); ++group) {
      for (int page = spec_.first_page(group, kPages * kPageSize); page < kPages; ++page) {
        add({group, page});
      }
    }
    memory_.assign(tp_size, std::vector<char>(parcel.pages.size() * spec_.page_bytes()));
    std::multimap<std::size_t, int, std::greater<>> by_size;
    for (int plane = 0; const std::size_t size : spec_.planes()) by_size.emplace(size, plane++);
    for (std::size_t start = 0; const auto& [size, plane] : by_size) {
      starts_[plane] = std::exchange(start, start + size * kPageSize);
      if (size == spec_.state().plane_size) state_planes_.push_back(plane);
    }
  }

  PageMap map() const { return PageMap::of(spec_, needs_); }
  char* at(const Extent& extent) {
    return &memory_.at(extent.rank).at(extent.page * spec_.page_bytes() + extent.offset);
  }

  /// Visits each byte with a value that depends only on its place in the whole model.
  void for_each_byte(const std::function<void(char& byte, char value)>& visit) {
    for (int rank = 0; rank < std::ssize(needs_); ++rank) {
      for (int index = 0; index < std::ssize(needs_[rank]); ++index)
        visit_layer(rank, index, visit);
    }
  }

  Parcel parcel;

 private:
  static std::vector<std::vector<CacheNeed>> needs_of(const std::vector<Layer>& layers, int size) {
    std::vector<std::vector<CacheNeed>> needs(size);
    for (int rank = 0; rank < size; ++rank) {
      for (const Layer& layer : layers) needs[rank].push_back(layer.need(rank, size));
    }
    return needs;
  }

  static char value_of(std::uint64_t layer, std::uint64_t part, std::uint64_t page,
                       std::uint64_t byte) {
    return static_cast<char>(
        (((layer * 7 + part) * 11 + page) * 1000003 + byte) * 0x9e3779b97f4a7c15 >> 56 | 1);
  }

  void add(const Parcel::Label& label) {
    parcel.pages.push_back(static_cast<PageId>(parcel.pages.size()));
    parcel.labels.push_back(label);
  }

  void visit_layer(int rank, int index, const std::function<void(char&, char)>& visit) {
    const CacheNeed& need = needs_[rank][index];
    const CacheSpec::Layer& layer = spec_.layers()[index];
    const Range& own = need.heads.own;
    for (const PageId page : parcel.pages) {
      if (parcel.labels[page].group != layer.group) continue;
      for (int plane = 0; plane < std::ssize(need.planes); ++plane) {
        const std::size_t bytes = need.planes[plane] * kPageSize;
        const std::size_t first = plane < need.divided_planes ? bytes / own.count * own.first : 0;
        char* start =
            at({rank, page}) + starts_[layer.planes[plane]] + layer.offsets[plane] * kPageSize;
        for (std::size_t byte = 0; byte < bytes; ++byte) {
          visit(start[byte], value_of(index, plane, parcel.labels[page].index, first + byte));
        }
      }
    }
    const CacheSpec::State& state = spec_.state();
    if (need.state_parts.empty()) return;
    const StateMemory memory = {
        .base = reinterpret_cast<std::byte*>(at({rank, 0}) + starts_[state_planes_.front()]),
        .plane_stride = static_cast<std::int64_t>(state.plane_size * kPageSize),
        .page_stride = static_cast<std::int64_t>(spec_.page_bytes()),
        .planes = state.planes,
        .cell_bits = state.cell_bits,
        .first_byte = layer.first_state_byte};
    for (std::int64_t offset = 0, part = 0; const std::int64_t bytes : need.state_parts) {
      for (std::int64_t byte = own.first * bytes; byte < own.end() * bytes; ++byte) {
        visit(*reinterpret_cast<char*>(memory.at(parcel.pages.data(), offset++)),
              value_of(index, part, 0, byte));
      }
      ++part;
    }
  }

  std::vector<std::vector<CacheNeed>> needs_;
  CacheSpec spec_;
  std::vector<std::vector<char>> memory_;
  std::map<int, std::size_t> starts_;
  std::vector<int> state_planes_;
};

TEST(PageMap, EveryByteReachesEachRankThatHasItsHead) {
  std::mt19937 random(0);
  int moved = 0;
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    std::vector<Layer> layers(1 + random() % 8);
    for (Layer& layer : layers) {
      layer = {.window = random() % 2 == 0 ? 0 : 6,
               .heads = 1 << random() % 4,
               .head_bytes = 4 * (1 + random() % 3),
               .whole_bytes = random() % 3 * 4,
               .is_recurrent = &layer != layers.data() && random() % 4 == 0};
    }
    Tiers source(layers, 1 << random() % 4, 1000);
    const int tp_size = 1 << random() % 4;
    Tiers target(layers, tp_size, 1000);
    std::vector<int> nodes(tp_size);
    for (int rank = 0; rank < tp_size; ++rank) nodes[rank] = round % 2 * 2 * rank / tp_size;
    ASSERT_EQ(source.map().description(), target.map().description());

    PageMoves moves;
    try {
      moves = plan_moves(source.map(), source.parcel, target.map(), target.parcel, nodes);
    } catch (const Error&) {
      // Only one of them has found a window worth a group.
      continue;
    }
    ++moved;
    source.for_each_byte([](char& byte, char value) { byte = value; });
    for (const auto& [from, to] : moves.fetched)
      std::memcpy(target.at(to), source.at(from), to.bytes);
    for (const auto& [from, to] : moves.copied) {
      ASSERT_EQ(nodes[from.rank], nodes[to.rank]);
      std::memcpy(target.at(to), target.at(from), to.bytes);
    }
    int wrong = 0;
    target.for_each_byte([&](const char& byte, char value) { wrong += byte != value ? 1 : 0; });
    ASSERT_EQ(wrong, 0);
  }
  EXPECT_GT(moved, 180);
}

TEST(PageMap, BetweenLikeServersAPageIsOneMove) {
  const Tiers tiers(std::vector<Layer>(6, {.heads = 4, .head_bytes = 8}), 2, 1000);
  const PageMoves moves =
      plan_moves(tiers.map(), tiers.parcel, tiers.map(), tiers.parcel, std::vector{0, 0});
  EXPECT_EQ(moves.fetched.size(), 2 * kPages);
  EXPECT_TRUE(moves.copied.empty());
}

TEST(PageMap, KeysThatTheSourceHasDroppedAreNotMadeUp) {
  std::vector<Layer> layers(4, {.window = 6, .head_bytes = 8});
  const Tiers source(layers, 1, 1000);
  for (Layer& layer : layers) layer.window = 0;
  const Tiers target(layers, 1, 1000);
  EXPECT_THROW(plan_moves(source.map(), source.parcel, target.map(), target.parcel, std::vector{0}),
               Error);
}

}  // namespace
}  // namespace sailfin
