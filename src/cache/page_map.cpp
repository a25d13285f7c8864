#include "cache/page_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

using Strip = PageMap::Strip;

/// In a page of the host tier, where KvCache puts the larger planes first.
std::int64_t start_of(const CacheSpec& spec, std::size_t plane) {
  const std::span planes = spec.planes();
  std::size_t before = 0;
  for (std::size_t other = 0; other < planes.size(); ++other) {
    const bool is_before = other < plane ? planes[other] >= planes[plane]  //
                                         : planes[other] > planes[plane];
    if (is_before) before += planes[other];
  }
  return static_cast<std::int64_t>(before) * spec.page_size();
}

void add_strips(const CacheSpec& spec, const CacheSpec::Layer& layer, const CacheNeed& need,
                std::vector<Strip>& strips) {
  const auto in_page = [&](std::size_t bytes) {
    return static_cast<std::int64_t>(bytes) * spec.page_size();
  };
  for (int plane = 0; plane < std::ssize(need.planes); ++plane) {
    const HeadShare heads = plane < need.divided_planes ? need.heads : HeadShare();
    strips.push_back({.group = layer.group,
                      .offset = start_of(spec, layer.planes[plane]) + in_page(layer.offsets[plane]),
                      .head_bytes = in_page(need.planes[plane]) / heads.own.count,
                      .heads = heads});
  }
  std::int64_t offset = layer.first_state_byte;
  for (const std::int64_t bytes : need.state_parts) {
    strips.push_back({Parcel::kState, offset, bytes, need.heads});
    offset += bytes * need.heads.own.count;
  }
  // What is not declared as divided is the same on all ranks.
  const auto end = layer.first_state_byte + static_cast<std::int64_t>(need.state_bytes);
  if (offset < end) strips.push_back({Parcel::kState, offset, end - offset, {}});
}

/// Some heads of one strip, and where they come from.
struct Run {
  struct End {
    int rank = 0;
    std::int64_t group = 0;
    std::int64_t offset = 0;
  };

  End from;
  End to;
  std::int64_t bytes = 0;
  /// Whether `from` is the target's too.
  bool is_copy = false;
};

/// The first of these ranks that has the head.
std::optional<int> holder_of(const PageMap& map, std::size_t strip, std::int64_t head,
                             const Range& ranks) {
  for (auto rank = static_cast<int>(ranks.first); rank < ranks.end(); ++rank) {
    if (map.ranks[rank].at(strip).heads.own.contains(head)) return rank;
  }
  return std::nullopt;
}

Run::End end_at(const PageMap& map, int rank, std::size_t index, std::int64_t head) {
  const Strip& strip = map.ranks[rank][index];
  return {rank, strip.group, strip.offset + (head - strip.heads.own.first) * strip.head_bytes};
}

/// By the target's group, in the order of its memory, so that neighbours can join.
std::map<std::int64_t, std::vector<Run>> list_runs(const PageMap& source, const PageMap& target,
                                                   std::span<const int> nodes) {
  std::map<std::int64_t, std::vector<Run>> runs;
  for (int rank = 0; rank < std::ssize(target.ranks); ++rank) {
    const std::int64_t first = std::ranges::find(nodes, nodes[rank]) - nodes.begin();
    for (std::size_t index = 0; index < target.ranks[rank].size(); ++index) {
      const Strip& strip = target.ranks[rank][index];
      for (std::int64_t head = strip.heads.own.first; head < strip.heads.own.end();) {
        const std::optional twin = holder_of(target, index, head, {first, rank - first});
        const PageMap& map = twin ? target : source;
        const std::optional holder =
            twin ? twin : holder_of(source, index, head, {0, std::ssize(source.ranks)});
        if (!holder) fail("no rank of that server has head {}", head);
        const std::int64_t end =
            std::min(strip.heads.own.end(), map.ranks[*holder][index].heads.own.end());
        runs[strip.group].push_back({.from = end_at(map, *holder, index, head),
                                     .to = end_at(target, rank, index, head),
                                     .bytes = (end - head) * strip.head_bytes,
                                     .is_copy = twin.has_value()});
        head = end;
      }
    }
  }
  for (auto& [group, alike] : runs) {
    std::ranges::sort(alike, {}, [](const Run& it) { return std::pair(it.to.rank, it.to.offset); });
  }
  return runs;
}

/// Finds bytes in the pages of one server's parcel.
class Locator {
 public:
  Locator(const PageMap& map, const Parcel& parcel) : cells_(map.cells) {
    for (std::size_t page = 0; page < parcel.pages.size(); ++page) {
      pages_.emplace(parcel.labels.at(page), parcel.pages[page]);
    }
  }

  /// As many of the run's bytes from `done` on as are adjacent, for that page of the prompt.
  Extent locate(const Run::End& end, std::int32_t index, std::int64_t done,
                std::int64_t bytes) const {
    Extent extent = {.rank = end.rank, .offset = end.offset + done, .bytes = bytes - done};
    if (end.group == Parcel::kState) {
      const std::int64_t cell = extent.offset / cells_.bytes;
      const std::int64_t within = extent.offset % cells_.bytes;
      index = static_cast<std::int32_t>(cell / cells_.planes);
      extent.offset = cells_.offset + cell % cells_.planes * cells_.stride + within;
      extent.bytes = std::min(extent.bytes, cells_.bytes - within);
    }
    const auto found = pages_.find({static_cast<std::int32_t>(end.group), index});
    if (found == pages_.end()) {
      fail(
          "that server drops keys that have left their window, and this one keeps them; give both "
          "the same --max-model-len and TP size");
    }
    extent.page = found->second;
    return extent;
  }

 private:
  PageMap::Cells cells_;
  std::map<Parcel::Label, PageId> pages_;
};

bool continues(const Extent& next, const Extent& last) {
  return std::tuple(next.rank, next.page, next.offset) ==
         std::tuple(last.rank, last.page, last.offset + last.bytes);
}

void append(const ExtentMove& move, std::vector<ExtentMove>& moves) {
  if (moves.empty() || !continues(move.from, moves.back().from) ||
      !continues(move.to, moves.back().to)) {
    return moves.push_back(move);
  }
  moves.back().from.bytes += move.from.bytes;
  moves.back().to.bytes += move.to.bytes;
}

}  // namespace

PageMap PageMap::of(const CacheSpec& spec, std::span<const std::vector<CacheNeed>> needs) {
  PageMap map;
  for (const std::vector<CacheNeed>& layers : needs) {
    std::vector<Strip>& strips = map.ranks.emplace_back();
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      add_strips(spec, spec.layers()[layer], layers[layer], strips);
    }
  }
  if (const CacheSpec::State& state = spec.state(); spec.has_state()) {
    const std::span planes = spec.planes();
    map.cells = {
        .bytes = std::int64_t{1} << state.cell_bits,
        .planes = state.planes,
        .offset = start_of(spec, std::ranges::find(planes, state.plane_size) - planes.begin()),
        .stride = static_cast<std::int64_t>(state.plane_size) * spec.page_size()};
  }
  return map;
}

std::string PageMap::description() const {
  std::string text;
  for (const Strip& strip : ranks.front()) {
    text += fmt::format("{}{}x{} ", strip.group == Parcel::kState ? "s" : "", strip.heads.total,
                        strip.head_bytes);
  }
  return text;
}

PageMoves plan_moves(const PageMap& source_map, const Parcel& source, const PageMap& target_map,
                     const Parcel& target, std::span<const int> nodes) {
  auto runs = list_runs(source_map, target_map, nodes);
  const Locator theirs(source_map, source);
  const Locator ours(target_map, target);
  PageMoves moves;
  for (const auto& [group, index] : target.labels) {
    // A state's runs cover all its pages.
    if (group == Parcel::kState && index > 0) continue;
    for (const Run& run : runs[group]) {
      for (std::int64_t done = 0; done < run.bytes;) {
        Extent from = (run.is_copy ? ours : theirs).locate(run.from, index, done, run.bytes);
        Extent to = ours.locate(run.to, index, done, run.bytes);
        from.bytes = to.bytes = std::min(from.bytes, to.bytes);
        append({from, to}, run.is_copy ? moves.copied : moves.fetched);
        done += to.bytes;
      }
    }
  }
  return moves;
}

}  // namespace sailfin
