#pragma once

#include <algorithm>

#include "core/math.h"

namespace sailfin {

/// Where a sequence's recurrent state is saved. A state cannot be rewound, so a prefix hit ends at
/// a snapshot. One is as large as the KV cache of thousands of tokens, so they go only where a
/// later request is likely to resume. All numbers count tokens.
struct SnapshotRules {
  /// So much of the end of a prompt or a reply may differ in the next turn: a chat template writes
  /// the generation prompt anew once it drops the reasoning, and trims the reply.
  int unsure_end = 32;
  /// A prompt gets none that would save less.
  int least_gain = 64;
  /// The same where it parts from another. It is more than the next turn ever finds without one.
  int least_shared = 256;
  /// The host learns too late that a reply ends, so a reply is saved this often on its way.
  int interval = 128;

  /// All but the lengths are at the ends of pages.
  struct Progress {
    /// The last position that got a snapshot, or was to get one.
    int latest = 0;
    /// Where the prompt parted from all that were cached.
    int parting = 0;
    int prompt_length = 0;
    /// The positions that are scheduled already, or are to be recomputed.
    int reached = 0;
    /// Whether another server will continue this very prompt.
    bool is_handed_over = false;
  };

  /// The position of the next snapshot.
  int next(const Progress& progress, int page_size) const {
    const auto [latest, parting, prompt_length, reached, is_handed_over] = progress;
    const int prompt_end =
        (prompt_length - (is_handed_over ? 1 : unsure_end)) / page_size * page_size;
    if (parting - latest >= least_shared && parting < prompt_end) return parting;
    if (prompt_end - latest >= (is_handed_over ? 1 : least_gain)) return prompt_end;
    return round_up(std::max({latest + interval, prompt_length + 1, reached + 1}), page_size);
  }
};

}  // namespace sailfin
