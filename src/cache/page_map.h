#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/cache_spec.h"
#include "cache/parcel.h"

namespace sailfin {

/// Where each head of each layer lies in the host tiers of one DP rank. Two servers of one model
/// have the same strips in the same order, whatever their TP sizes and their groups.
struct PageMap {
  /// One plane of a layer, or one part of its state: the rank's heads, one after another.
  struct Strip {
    /// Or Parcel::kState.
    std::int64_t group = 0;
    /// Within a page, or within a state.
    std::int64_t offset = 0;
    std::int64_t head_bytes = 0;
    HeadShare heads;
  };

  /// As in StateMemory. A page has `planes` of them, `stride` apart from `offset` on.
  struct Cells {
    std::int64_t bytes = 0;
    std::int64_t planes = 0;
    std::int64_t offset = 0;
    std::int64_t stride = 0;
  };

  /// For each TP rank.
  std::vector<std::vector<Strip>> ranks;
  Cells cells;

  /// `needs` has those of each TP rank, from any of which `spec` follows.
  static PageMap of(const CacheSpec& spec, std::span<const std::vector<CacheNeed>> needs);
  /// What all maps of this model have in common.
  std::string description() const;
};

/// Adjacent bytes in a rank's host tier.
struct Extent {
  std::int32_t rank = 0;
  PageId page = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct ExtentMove {
  Extent from;
  Extent to;
};

/// What fills a parcel from another server's. Ranks are TP ranks.
struct PageMoves {
  std::vector<ExtentMove> fetched;
  /// After those, within one node: a head that several of its ranks have travels once.
  std::vector<ExtentMove> copied;
};

/// `nodes` has that of each TP rank of the target. Throws Error if the source lacks anything.
PageMoves plan_moves(const PageMap& source_map, const Parcel& source, const PageMap& target_map,
                     const Parcel& target, std::span<const int> nodes);

}  // namespace sailfin
