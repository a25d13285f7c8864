#pragma once

#include <compare>
#include <cstdint>

#include "core/matrix.h"
#include "ops/values.h"
#include "ops/weights.h"

namespace sailfin {

/// The experts of the whole model, which routing chooses from.
struct GlobalExpertCount {
  std::int32_t value = 0;
  auto operator<=>(const GlobalExpertCount&) const = default;
};

/// The experts whose weights are on this device.
struct LocalExpertCount {
  std::int32_t value = 0;
  auto operator<=>(const LocalExpertCount&) const = default;
};

/// In an expert map: the expert is elsewhere.
inline constexpr std::int32_t kAbsentExpert = -1;

/// The same projection of each local expert. The sizes are those of one.
class ExpertWeights {
 public:
  ExpertWeights(const WeightSource& first, LocalExpertCount count)
      : count(count), rows(first.rows()), columns(first.columns) {}
  virtual ~ExpertWeights() = default;

  /// Of down projections: whether Ops::moe can leave the sum of their results to Ops::add_norm.
  virtual bool can_leave_sum() const { return false; }

  const LocalExpertCount count;
  const std::int64_t rows;
  const std::int64_t columns;
};

enum class Scoring : std::uint8_t { kSoftmax, kSigmoid };

/// The weight of an expert that all tokens take, if one runs among the routed ones.
enum class SharedWeight : std::uint8_t {
  kNone,
  kOne,
  /// The sigmoid of the logit that follows the routed experts'.
  kGated
};

/// A token takes the `top_k` experts with the highest score plus bias, the lower index first among
/// equals. Their weights are the scores without the bias, divided by their sum if it renormalizes,
/// and times `scale` and the expert's own scale.
struct Routing {
  GlobalExpertCount experts;
  std::int32_t top_k = 0;
  Scoring scoring = Scoring::kSoftmax;
  /// On the device, one for each expert, or null.
  const float* selection_bias = nullptr;
  bool renormalizes = false;
  float scale = 1;
  // Like `selection_bias`. The first is added to the logits, before they become scores.
  const float* logit_bias = nullptr;
  const float* expert_scales = nullptr;
  /// Unless it is zero, the experts form so many equal runs of two or more. A token takes them only
  /// from the `top_groups` whose two highest scores plus bias have the largest sum.
  std::int32_t groups = 0;
  std::int32_t top_groups = 0;
  /// A shared expert comes after the routed ones, and is each token's last choice.
  SharedWeight shared = SharedWeight::kNone;

  // With that expert.
  SAILFIN_HOST_DEVICE constexpr std::int32_t all_experts() const {
    return experts.value + (shared != SharedWeight::kNone ? 1 : 0);
  }
  SAILFIN_HOST_DEVICE constexpr std::int32_t choices() const {
    return top_k + (shared != SharedWeight::kNone ? 1 : 0);
  }
};

/// output = shared + the weighted sum of down(gate_up(input)) over a row's local experts.
///
/// A row with NaN among its inputs or logits may give NaN, and affects no other.
struct MoeArgs {
  Matrix input;
  /// float32. A row starts with one for each routed expert.
  Matrix logits;
  Routing routing;
  /// On the device: each global expert's local index, or kAbsentExpert. Null means its own.
  const std::int32_t* expert_map = nullptr;
  /// As Step::cache_slots, or null. Padding rows reach no expert.
  const std::int32_t* cache_slots = nullptr;
  /// With ActivationFn::kSwiGlu, and without.
  const ExpertWeights* gate_up = nullptr;
  const ExpertWeights* down = nullptr;
  /// What the shared experts gave, if it has data, for as many rows as it has from
  /// `first_shared_row` on. It may be the memory of those rows of the output.
  Matrix shared;
  Partial output;
  std::int64_t first_shared_row = 0;
};

/// Stands for a rank among a row's destinations. Many ranks share bits, which only sends a row
/// to one that has no work for it.
SAILFIN_HOST_DEVICE constexpr std::int32_t destination_bit(int rank) {
  constexpr int kBitsBelowSign = 31;
  return std::int32_t{1} << (rank % kBitsBelowSign);
}

/// Finds the ranks that each row must go to, by the very experts that Ops::moe would choose.
struct RouteToRanksArgs {
  /// As in MoeArgs.
  Matrix logits;
  Routing routing;
  const std::int32_t* cache_slots = nullptr;
  /// On the device: for each global expert, the destination bits of the ranks that hold any of it.
  const std::int32_t* holders = nullptr;
  /// For each row, the union of its experts' holders, or kNoCacheSlot for padding, which goes
  /// nowhere. So they can serve as MoeArgs::cache_slots.
  std::int32_t* destinations = nullptr;
};

/// The largest MoE layer that a workspace serves. Without experts it serves none.
struct MoeNeeds {
  // At least the logits of a row and Routing::all_experts(), and Routing::choices().
  GlobalExpertCount experts;
  std::int32_t top_k = 0;
  std::int64_t hidden = 0;
  /// Of one expert.
  std::int64_t intermediate = 0;
  /// It takes the rows of this many steps at once.
  std::int32_t dp_size = 1;
};

}  // namespace sailfin
