#pragma once

#include "backends/cuda/queue.h"
#include "ops/draft_rows.h"
#include "ops/look_up.h"

namespace sailfin::cuda {

void launch_look_up(const Queue& queue, const LookUpArgs& args);
void launch_shift_tokens(const Queue& queue, const ShiftTokensArgs& args);
void launch_place_drafts(const Queue& queue, const PlaceDraftsArgs& args);

}  // namespace sailfin::cuda
