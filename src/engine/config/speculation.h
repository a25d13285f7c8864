#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "sailfin/engine.h"

namespace sailfin {

/// ngram and suffix are kLookup, and dflash and dspark are kDflash. With kFromCheckpoint, a model
/// was named without a method.
enum class DraftMethod { kNone, kLookup, kDraftModel, kEagle3, kDflash, kMtp, kFromCheckpoint };

/// The most drafts, which may be 0, for batches of these sizes and those between.
struct DraftLimit {
  int first_batch;
  int last_batch;
  int most_drafts;
};

/// What --speculative-config asks for.
struct Speculation {
  DraftMethod method = DraftMethod::kLookup;
  /// Neither a method nor a model was named. The limits below may still be set.
  bool is_default = true;
  /// A folder or a name on the hub. Empty for lookup, and for the target's own MTP head.
  std::string model;
  /// Never empty beside a model.
  std::string revision;
  /// Any positive number: the engine lowers it.
  std::optional<int> most_drafts;
  /// Whether the number of drafts follows their acceptance. If not, it is the most.
  bool adapts = true;
  /// Sorted, from a batch of 1, and with no overlap. There may be gaps.
  std::vector<DraftLimit> by_batch;
  /// The tokens that lookup must match, and those that it compares.
  std::optional<int> least_match, most_match;
  /// Of the drafter as it loads: "fp8" or "none".
  std::optional<std::string> quantization;
  /// Tokens a step, the target's own included.
  std::optional<double> pinned_length;
  /// Or, for each of `most_drafts`, the chance that it and those before it are accepted.
  std::vector<double> pinned_rates;

  bool is_pinned() const { return pinned_length || !pinned_rates.empty(); }
};

/// vLLM's name, or "none", or "auto" for kFromCheckpoint.
std::string_view name_of(DraftMethod method);

/// The object of EngineOptions::speculative_config with `_` for `-` in its keys, or null for
/// `none`. Throws Error.
Json speculative_object(const EngineOptions& options);

/// Logs nothing. Throws Error.
Speculation read_speculation(const EngineOptions& options);

/// Logs the keys that change nothing, and warns if acceptance is pinned. Throws Error.
void review_speculation(const EngineOptions& options);

}  // namespace sailfin
