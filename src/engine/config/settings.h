#pragma once

#include <chrono>
#include <optional>

#include "core/dtype.h"
#include "engine/config/communication.h"
#include "engine/config/layout.h"
#include "models/model_spec.h"
#include "ops/numerics.h"
#include "ops/planner.h"
#include "ops/step.h"
#include "sailfin/engine.h"

namespace sailfin {

/// EngineOptions, with everything settled that does not depend on the memory left for the cache.
struct Settings {
  DeviceKind device = DeviceKind::kCpu;
  DType type = DType::kFloat32;
  bool has_fp8_cache = false;
  int max_num_seqs = 0;
  /// A step has a row for each of its sequences, so this may have fewer than `max_num_seqs`.
  StepLimits limits;
  int page_size = 0;
  /// The context that was asked for, or else the model's, which shrinks to fit the cache.
  int max_length = 0;
  bool is_length_fixed = false;
  std::optional<int> page_count;
  double memory_utilization = 0;
  /// One, or two if the host runs a step ahead.
  int steps_in_flight = 1;
  bool uses_graphs = false;
  Layout layout;
  Overlap overlap;
  Compression compression;
  PeerUse peer_use = PeerUse::kAny;
  /// How long a step may take.
  std::chrono::milliseconds patience = {};
  bool is_deterministic = false;

  bool overlaps() const { return overlap.steps != Overlap::Steps::kNone; }
  DType cache_type() const { return has_fp8_cache ? DType::kFloat8 : type; }
};

inline Numerics numerics_of(const EngineOptions& options) {
  return {.is_deterministic = options.deterministic, .allows_atomic_add = options.use_atomic_add};
}

/// Throws Error for what is wrong whatever the model, so that it shows before a download.
void check_options(const EngineOptions& options);

/// Takes options that have been checked. Throws Error if they do not suit the model.
Settings settle(const EngineOptions& options, const ModelSpec& model, const Planner& planner);

}  // namespace sailfin
