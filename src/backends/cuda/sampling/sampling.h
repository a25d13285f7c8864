#pragma once

#include "backends/cuda/queue.h"
#include "ops/sample.h"
#include "ops/slots.h"

namespace sailfin::cuda {

void launch_place_rows(const Queue& queue, const PlaceRowsArgs& args);
void launch_commit_tokens(const Queue& queue, const CommitTokensArgs& args);
void launch_count_tokens(const Queue& queue, const CountTokensArgs& args);

/// With up to this many rows, kLeaders blocks first search each, so that more multiprocessors read.
inline constexpr int kMostSharedRows = 24;
inline constexpr int kLeaders = 32;
inline constexpr std::size_t kLeadersBytes =
    sizeof(unsigned long long) * kMostSharedRows * kLeaders;

struct SampleScratch {
  /// As large as the logits.
  float* adjusted;
  /// The best of each part of a row.
  unsigned long long* leaders;
};

void launch_sample(const Queue& queue, const SampleArgs& args, const SampleScratch& scratch);

}  // namespace sailfin::cuda
