#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "core/dtype.h"
#include "engine/config/communication.h"
#include "engine/config/graph_buckets.h"
#include "engine/config/layout.h"
#include "engine/draft/draft_settings.h"
#include "engine/images/image_settings.h"
#include "engine/shared_prefixes.h"
#include "models/lora/lora_layout.h"
#include "models/model_spec.h"
#include "ops/numerics.h"
#include "ops/planner.h"
#include "ops/sampling.h"
#include "ops/step.h"
#include "sailfin/engine.h"

namespace sailfin {

/// As in EngineOptions. With nothing set, there is no host tier.
struct HostTierSize {
  std::optional<double> gibibytes;
  std::optional<double> ratio;
  bool has_default = false;
  double most_share = 0;
};

/// EngineOptions, with everything settled that does not depend on the memory left for the cache.
struct Settings {
  DeviceKind device = DeviceKind::kCpu;
  DType type = DType::kFloat32;
  bool has_fp8_cache = false;
  int max_num_seqs = 0;
  /// Its sequences count the rows of logits, of which drafts have their own.
  StepLimits limits;
  int page_size = 0;
  /// The context that was asked for, or else the model's, which shrinks to fit the cache.
  int max_length = 0;
  bool is_length_fixed = false;
  /// As in CacheSpec.
  std::optional<int> blocks;
  /// Of each rank's KV cache. It counts if `blocks` is unset.
  std::optional<std::uint64_t> cache_bytes;
  double memory_utilization = 0;
  /// At most the size of the vocabulary.
  int max_logprobs = 0;
  LogprobsMode logprobs_mode;
  /// One, or two if the host runs a step ahead.
  int steps_in_flight = 1;
  /// Empty if all steps run eagerly.
  std::vector<GraphSize> graphs;
  Layout layout;
  Overlap overlap;
  Compression compression;
  PeerUse peer_use = PeerUse::kAny;
  /// How long a step may take.
  std::chrono::milliseconds patience = {};
  bool is_deterministic = false;
  /// Whether the model has a recurrent state.
  bool is_recurrent = false;
  DraftSettings draft;
  std::optional<SharingRule> sharing;
  HostTierSize host_tier;
  /// As EngineOptions::max_step_ms.
  std::optional<double> max_step_seconds;
  ImageSettings images;
  LoraLimits lora;

  /// A step has a row for each of its sequences, so this may be fewer than `max_num_seqs`.
  int slots() const { return std::min(max_num_seqs, limits.sequences); }
  int pages_per_slot() const {
    return static_cast<int>(ceil_div(std::int64_t{max_length}, page_size));
  }
  /// The most rows of a step that verifies drafts.
  int rows_with_drafts() const { return std::min(limits.sequences, kMostRowsWithDrafts); }
  /// Whether graphs also hold what follows the logits. All ranks of a mesh must replay collectives
  /// together, and there each DP rank goes its own way.
  bool captures_endings() const { return layout.tp_size == 1 || layout.dp_size == 1; }
  /// Whether even a step without adapters takes their path, which rounds in its own way.
  bool always_adapts() const { return is_deterministic && lora.slots > 0; }
  bool overlaps() const { return overlap.steps != Overlap::Steps::kNone; }
  DType cache_type() const { return has_fp8_cache ? DType::kFloat8 : type; }
};

inline Numerics numerics_of(const EngineOptions& options) {
  return {.is_deterministic = options.deterministic, .allows_atomic_add = options.use_atomic_add};
}

/// Throws Error for what is wrong whatever the model, so that it shows before a download.
void check_options(const EngineOptions& options);

/// Takes options that have been checked. Throws Error if they do not suit the model.
Settings settle(const EngineOptions& options, const ModelSpec& model, const Planner& planner,
                std::shared_ptr<const DraftSource> drafter = nullptr);
/// The part of that which depends on the drafter.
void settle_drafts(const EngineOptions& options, const Planner& planner,
                   std::shared_ptr<const DraftSource> drafter, Settings& settings);

}  // namespace sailfin
