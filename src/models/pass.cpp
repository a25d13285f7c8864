#include "models/pass.h"

#include <utility>

namespace sailfin {
namespace {

void resume(Pass& pass) {
  if (std::exchange(pass.is_communicating, false)) {
    pass.context.stream->wait(*pass.detour->communicated);
  }
}

}  // namespace

void Pass::communicate(const std::function<void(const Context&)>& collective) {
  if (detour == nullptr) return collective(context);
  context.stream->record(*detour->computed);
  detour->side.stream->wait(*detour->computed);
  collective(detour->side);
  detour->side.stream->record(*detour->communicated);
  is_communicating = true;
}

void run_stages(std::span<const Stage> stages, std::span<Pass> passes) {
  while (passes.back().next_stage < stages.size()) {
    for (Pass& pass : passes) {
      resume(pass);
      while (pass.next_stage < stages.size() && !pass.is_communicating) {
        stages[pass.next_stage++](pass);
      }
    }
  }
  for (Pass& pass : passes) resume(pass);
}

}  // namespace sailfin
