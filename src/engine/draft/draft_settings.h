#pragma once

#include <algorithm>
#include <memory>

#include "engine/draft/draft_source.h"

namespace sailfin {

/// A larger step is bound by its arithmetic, so drafts would gain nothing.
inline constexpr int kMostRowsWithDrafts = 256;

/// Speculation, with all that was left open settled.
struct DraftSettings {
  /// Throws Error.
  static DraftSettings settle(const EngineOptions& options,
                              std::shared_ptr<const DraftSource> source);

  /// That one step verifies for a sequence. Zero if there is no speculation.
  int most_drafts = 0;
  /// Null for lookup.
  std::shared_ptr<const DraftSource> source;
  /// Its matches are set.
  Speculation asked;

  bool looks_up() const { return most_drafts > 0 && !source; }
  /// The rows that a model's pass has for a sequence, if room is not short.
  int pass_rows() const {
    const auto& block = source->spec().block;
    return block ? block->first_row + most_drafts : 1;
  }
  /// As in SchedulerOptions.
  int lookahead() const { return source ? std::max(pass_rows(), most_drafts) : 0; }
  /// Whether every row of a step must reach the target's final norm.
  bool taps_output() const { return source && source->method() == DraftMethod::kMtp; }
  DraftMethod method() const {
    if (source) return source->method();
    return looks_up() ? DraftMethod::kLookup : DraftMethod::kNone;
  }
};

}  // namespace sailfin
