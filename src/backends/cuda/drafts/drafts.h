#pragma once

#include <cstddef>

#include "backends/cuda/queue.h"
#include "ops/convolve_blocks.h"
#include "ops/draft_choice.h"
#include "ops/draft_rows.h"
#include "ops/join_rows.h"
#include "ops/look_up.h"

namespace sailfin::cuda {

void launch_look_up(const Queue& queue, const LookUpArgs& args);
void launch_shift_tokens(const Queue& queue, const ShiftTokensArgs& args);
void launch_place_drafts(const Queue& queue, const PlaceDraftsArgs& args);
void launch_store_drafts(const Queue& queue, const StoreDraftsArgs& args);

void launch_join_rows(const Queue& queue, const JoinRowsArgs& args);
void launch_convolve_blocks(const Queue& queue, const ConvolveBlocksArgs& args);

std::size_t top_tokens_scratch_bytes(const TopTokensArgs& args);
void launch_top_tokens(const Queue& queue, const TopTokensArgs& args, std::byte* scratch);
void launch_select_drafts(const Queue& queue, const SelectDraftsArgs& args);
void launch_gate_markov(const Queue& queue, const GateMarkovArgs& args);

}  // namespace sailfin::cuda
