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
