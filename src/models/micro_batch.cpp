#include "models/micro_batch.h"

#include <utility>

namespace sailfin {
namespace {

void resume(MicroBatch& batch) {
  if (std::exchange(batch.is_communicating, false)) {
    batch.context.stream->wait(*batch.comm_stream->communicated);
  }
}

}  // namespace

Matrix MicroBatch::gather_kept(const Matrix& own, const Matrix& kept) const {
  // The kept rows count from the start of the step.
  const Matrix all = own.slice(-first_row, first_row + own.rows);
  ops.gather_rows(context, {all, args.kept_rows + first_kept, kept});
  return kept;
}

Matrix MicroBatch::earlier_rows_of(const RowBuffer& buffer, const RowBuffer& spare) const {
  if (!has_dropped_rows) return rows_of(buffer);
  return gather_kept(rows_of(buffer).slice(0, part.step().rows), rows_of(spare));
}

void MicroBatch::project(const Projection& projection, const Activation& from, const Activation& to,
                         bool has_early_successor) const {
  Context own = context;
  own.has_early_successor = has_early_successor;
  const LinearArgs linear = {from, projection.weight, to};
  const std::optional<LoraSite>& site = projection.site;
  if (!site || (site->kind & lora_plan().kinds) == 0) return ops.linear(own, linear);
  ops.lora_linear(own, {linear, *site, lora_slots, lora_plan()});
}

void run_stages(std::span<const Stage> stages, std::span<MicroBatch> batches) {
  while (batches.back().next_stage < stages.size()) {
    for (MicroBatch& batch : batches) {
      resume(batch);
      while (batch.next_stage < stages.size() && !batch.is_communicating) {
        stages[batch.next_stage++](batch);
      }
    }
  }
  for (MicroBatch& batch : batches) resume(batch);
}

}  // namespace sailfin
