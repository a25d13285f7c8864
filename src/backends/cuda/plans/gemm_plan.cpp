#include "backends/cuda/plans/gemm_plan.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "backends/cuda/plans/gemm_cost.h"

namespace sailfin::cuda {
namespace {

/// Up to here the wgmma kernel beats cuBLASLt. Beyond, it can do so only by its epilogue.
constexpr int kSurelyFasterTokens = 192;
constexpr int kSurelyFasterFp8Tokens = 384;
/// In microseconds. At the power limit, cuBLASLt wins the large products that look like ties.
constexpr double kCublasHeadStart = 20;
/// A loader cannot issue smaller stages fast enough.
constexpr int kSmallestStageBytes = 23 * 1024;
/// With fewer tokens, a pair saves less than its synchronization costs.
constexpr int kFewestPairedTokens = 16;
constexpr int kWidestBand = 8;
/// The ring of a narrow tile is deep enough without the room for a block of an early successor.
constexpr int kMostSharingTokens = 16;
constexpr int kSuccessorBytes = 37 * 1024;

/// The narrowest tile that covers the tokens in as few steps as one of `widest` does.
int even_tile_tokens(const GemmShape& shape, int widest) {
  if (shape.is_grouped()) return shape.grouped.tile_tokens;
  const std::int64_t least = ceil_div(shape.tokens, ceil_div(shape.tokens, widest));
  const int narrowest = kTileWidths[shape.operands == Operands::kMixed ? 0 : 1];
  return std::max(*std::ranges::lower_bound(kTileWidths, least), narrowest);
}

/// Fills in the grid. Returns false if the launch cannot run.
bool complete(const Gpu& gpu, const GemmShape& shape, GemmPlan& plan) {
  if (plan.cluster_blocks() > kMaxClusterBlocks ||
      plan.split > std::min(plan.depth(shape), kMaxSplit))
    return false;
  if (plan.tile_tokens > kWidestTile && plan.pair == 1) return false;
  if (plan.groups() * plan.slices > most_warpgroups(plan.operands, plan.tile_tokens)) return false;
  const int clusters =
      gpu.resident_clusters(plan.cluster_blocks()) * plan.cluster_blocks() / plan.team_blocks();
  const std::int64_t tiles =
      shape.is_grouped() ? plan.row_tiles(shape) * shape.grouped.most_segments : plan.tiles(shape);
  if (shape.is_grouped() && (plan.split > 1 || (plan.pair > 1 && shape.grouped.gathers)))
    return false;
  if (clusters == 0 || plan.stages < 2 || plan.boxes % plan.slices != 0) return false;
  if (plan.split * plan.slices > 1) {
    const int slices_bytes = (plan.slices - 1) * plan.tile_tokens / 8 * plan.octet_bytes();
    if (tiles > clusters || std::max(plan.inbox_bytes(), slices_bytes) > plan.ring_bytes()) {
      return false;
    }
  }
  // Where memory is the limit, blocks with equal shares finish together.
  const std::int64_t busy = shape.is_grouped() || shape.tokens > plan.tile_tokens
                                ? std::min<std::int64_t>(tiles, clusters)
                                : ceil_div(tiles, ceil_div(tiles, clusters));
  plan.blocks = busy * plan.team_blocks();
  return true;
}

/// Tries all launches that the tuning leaves open.
class Search {
 public:
  Search(const Gpu& gpu, const Tuning& tuning, const GemmShape& shape)
      : gpu_(gpu), tuning_(tuning), shape_(shape) {}

  int tuned(std::string_view name, int otherwise) const {
    return tuning_.get(name, shape_.rows, shape_.columns, otherwise);
  }

  /// The cheapest launch that costs less than `limit`.
  std::optional<GemmPlan> run(double limit) {
    least_ = limit;
    // Copies of whole warpgroups' records are aligned, and so faster.
    const auto heights =
        choices("gemm_rows", is_mixed() ? std::vector{256, 192, 128, 64}
                                        : std::vector{128, 112, 96, 80, 64, 48, 32, 16});
    const auto slicings = is_mixed() ? divisions("gemm_slices", {1, 2, 4}) : std::vector{1};
    for (const int tokens : choices("gemm_tokens", {even_tile_tokens(shape_, kWidestTile / 2),
                                                    even_tile_tokens(shape_, kWidestTile)})) {
      for (const int rows : heights) {
        for (const int slices : slicings) try_teams(tile(rows, tokens, slices));
      }
    }
    if (best_) {
      if (is_mixed() && forced_boxes_ == 0) deepen(*best_);
      // Bands do not start where experts do, so they pay only for experts with many segments.
      const double token_tiles = shape_.is_grouped()
                                     ? 1.0 * shape_.grouped.segments / shape_.grouped.experts
                                     : ceil_div(shape_.tokens, best_->tile_tokens);
      best_->reads_once = token_tiles < 1.5;
      best_->band = tuned("gemm_band", shape_.is_grouped() && token_tiles < 3
                                           ? 1
                                           : std::min<int>(token_tiles, kWidestBand));
      best_->lead = tuned("gemm_lead", shape_.is_grouped() ? 32 : 8);
      best_->claims_tiles = may_claim(*best_) && tuned("gemm_claims", shape_.is_contended) != 0;
      best_->scales_parts = !tuning_.is_deterministic() &&
                            (is_mixed() || best_->stages * best_->boxes >=
                                               2 * overlapped_boxes(best_->tile_tokens)) &&
                            tuned("gemm_parts", 1) != 0;
    }
    return best_;
  }

 private:
  bool is_mixed() const { return shape_.operands == Operands::kMixed; }

  int usual_room() const {
    const bool shares = shape_.has_early_successor && shape_.tokens <= kMostSharingTokens;
    return kMaxSharedBytes - (shares ? kSuccessorBytes : 0);
  }

  std::vector<int> choices(std::string_view name, const std::vector<int>& all) const {
    const int forced = tuned(name, 0);
    return forced > 0 ? std::vector{forced} : all;
  }

  /// Of the columns. Undivided, they are summed in one order whatever the shape of the tile.
  std::vector<int> divisions(std::string_view name, const std::vector<int>& all) const {
    return tuning_.is_deterministic() ? std::vector{1} : choices(name, all);
  }

  GemmPlan tile(int rows, int tokens, int slices) const {
    GemmPlan plan = {.tile_rows = rows,
                     .tile_tokens = tokens,
                     .slices = slices,
                     .operands = shape_.operands,
                     .record_bytes = shape_.record_bytes,
                     .boxes = slices};
    if (plan.stage_bytes() < kSmallestStageBytes) plan.boxes *= 2;
    if (forced_boxes_ > 0) plan.boxes = forced_boxes_;
    return plan;
  }

  void fit_ring(GemmPlan& plan) const {
    plan.stages = 0;
    plan.stages = std::min((room_ - plan.shared_bytes()) / plan.stage_bytes(), kMaxStages);
  }

  /// With narrow tiles, a stage's barriers cost a warp a third as much as unpacking a box.
  void deepen(GemmPlan& plan) const {
    while (plan.tile_tokens <= 16 && plan.boxes < 4 * plan.slices) {
      GemmPlan deeper = plan;
      deeper.boxes *= 2;
      fit_ring(deeper);
      const int depth = deeper.depth(shape_);
      if (depth < 2 * plan.split || depth % plan.split != 0 || !complete(gpu_, shape_, deeper))
        return;
      plan = deeper;
    }
  }

  void try_teams(GemmPlan plan) {
    for (const int split : splits_) {
      for (const int pair : pairs_) {
        for (const Meeting meeting : {Meeting::kInCluster, Meeting::kInMemory, Meeting::kAtomic}) {
          if (split == 1 ? meeting != Meeting::kInCluster : !is_allowed(meeting)) continue;
          plan.split = split;
          plan.pair = pair;
          plan.meeting = meeting;
          fit_ring(plan);
          if (!complete(gpu_, shape_, plan)) continue;
          const double cost = gemm_cost(shape_, plan);
          if (cost >= least_) continue;
          least_ = cost;
          best_ = plan;
        }
      }
    }
  }

  /// A tile that fills the ring keeps the loader within two tiles of the slowest warp.
  bool may_claim(const GemmPlan& plan) const {
    return can_claim_tiles(plan.tile_tokens) && plan.split * plan.slices == 1 &&
           plan.depth(shape_) >= plan.stages && plan.tiles(shape_) * plan.pair > plan.blocks;
  }

  bool is_allowed(Meeting meeting) const {
    if (meeting == Meeting::kAtomic && !may_add_atomically_) return false;
    return forced_meeting_ < 0 || forced_meeting_ == static_cast<int>(meeting);
  }

  const Gpu& gpu_;
  const Tuning& tuning_;
  const GemmShape& shape_;
  const std::vector<int> splits_ = divisions(
      "gemm_split", is_mixed() ? std::vector{1, 2, 3, 4, 5, 6, 8} : std::vector{1, 2, 3, 4, 6, 8});
  const std::vector<int> pairs_ =
      choices("gemm_pair", {1, shape_.tokens < kFewestPairedTokens ? 1 : 2});
  const int forced_meeting_ = tuned("gemm_meet", -1);
  const int forced_boxes_ = tuned("gemm_boxes", 0);
  const int room_ = std::min(tuned("gemm_kib", usual_room() / 1024) * 1024, kMaxSharedBytes);
  const bool may_add_atomically_ = is_mixed() && shape_.is_additive && tuned("atomic", 0) != 0;
  double least_ = 0;
  std::optional<GemmPlan> best_;
};

}  // namespace

std::optional<GemmPlan> plan_gemm(const Gpu& gpu, const Tuning& tuning, const GemmShape& shape) {
  if (!gpu.has.wgmma) return std::nullopt;
  constexpr double kNoLimit = std::numeric_limits<double>::infinity();
  Search search(gpu, tuning, shape);
  const bool is_large =
      shape.tokens > (is_fp8(shape.operands) ? kSurelyFasterFp8Tokens : kSurelyFasterTokens);
  if (!suits_cublas(shape) || tuning.is_deterministic()) return search.run(kNoLimit);
  if (search.tuned("cublas", is_large && !shape.has_epilogue)) return std::nullopt;
  if (!search.tuned("cublas", is_large)) return search.run(kNoLimit);
  return search.run(cublas_cost(gpu, shape) - (shape.tokens > kWidestTile ? kCublasHeadStart : 0));
}

}  // namespace sailfin::cuda
