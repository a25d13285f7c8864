#include <algorithm>

#include "backends/cpu/operations.h"

namespace sailfin::cpu {

void look_up(const Processor& processor, const LookUpArgs& args) {
  processor.pool.run(args.run_count, [&](std::int64_t run, int /*thread*/) {
    if (args.runs[run].slot == RowSource::kPadding) return;
    const OwnText text(args, args.runs[run]);
    OwnText::Match best = 0;
    for (int end = text.end(); end > text.first() && !text.is_longest(best);) {
      const int start = std::max((end - 1) & -args.state.page_size, text.first());
      const std::int32_t* const tokens = text.at(start);
      for (; end > start && !text.is_longest(best); --end) {
        if (tokens[end - 1 - start] == text.newest()) best = std::max(best, text.match_at(end - 1));
      }
    }
    for (int index = 1; index <= args.drafts; ++index) text.write_draft(best, index);
  });
}

void shift_tokens(const ShiftTokensArgs& args) {
  for (const RowSource& source : std::span(args.sources, args.source_count)) {
    shift_tokens_of(args, source, 0, 1);
  }
}

void place_drafts(const PlaceDraftsArgs& args) {
  for (int row = 0; row < args.sequences.count * args.block_rows; ++row) place_draft(args, row);
}

void store_drafts(const StoreDraftsArgs& args) {
  for (int index = 0; index < args.sequences.count; ++index) store_drafts_of(args, index);
}

}  // namespace sailfin::cpu
