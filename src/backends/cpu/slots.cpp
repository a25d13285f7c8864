#include "backends/cpu/operations.h"
#include "ops/slot_steps.h"

namespace sailfin::cpu {

void place_rows(const PlaceRowsArgs& args) {
  for (const RowSource& source : std::span(args.sources, args.source_count)) {
    add_new_pages(args, source, 0, 1);
    place_rows_of(args, source, 0, 1);
  }
}

void commit_tokens(const CommitTokensArgs& args) {
  for (const SampledRun& run : std::span(args.runs, args.run_count)) commit_run(args, run);
}

}  // namespace sailfin::cpu
