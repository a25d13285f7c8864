#include "backends/cuda/drafts/drafts.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sampling/row_scan.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;

/// A block searches one run's text from its end, four tokens of a page for each load.
__global__ void __launch_bounds__(kSamplerThreads)
    look_up(const __grid_constant__ LookUpArgs args) {
  constexpr int kQuad = 4;
  constexpr int kLoadsInFlight = 4;
  constexpr int kSweep = kQuad * kSamplerThreads;
  // The runs come by a copy, which no kernel overtakes.
  const SampledRun run = args.runs[blockIdx.x];
  wait_for_predecessor();
  if (run.slot == RowSource::kPadding) return;
  const OwnText text(args, run);
  OwnText::Match best = 0;
  for (int top = ((text.end() - 1) & -kQuad) - kQuad * static_cast<int>(threadIdx.x);
       top + kQuad > text.first() && !text.is_longest(best); top -= kLoadsInFlight * kSweep) {
    int4 quads[kLoadsInFlight] = {};
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int start = top - load * kSweep;
      if (start + kQuad > text.first())
        quads[load] = *reinterpret_cast<const int4*>(text.at(start));
    }
    unsigned hits = 0;
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int tokens[kQuad] = {quads[load].w, quads[load].z, quads[load].y, quads[load].x};
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        hits |= (tokens[i] == text.newest() ? 1U : 0U) << (load * kQuad + i);
    }
    for (; hits != 0 && !text.is_longest(best); hits &= hits - 1) {
      const int hit = __ffs(static_cast<int>(hits)) - 1;
      const int position = top - hit / kQuad * kSweep + kQuad - 1 - hit % kQuad;
      if (position < text.first() || position >= text.end()) continue;
      const OwnText::Match match = text.match_at(position);
      if (match > best) best = match;
    }
  }
  best = best_in_block(best);
  if (static_cast<int>(threadIdx.x) < args.drafts) text.write_draft(best, threadIdx.x + 1);
}

__global__ void __launch_bounds__(kThreads)
    shift_tokens(const __grid_constant__ ShiftTokensArgs args) {
  const RowSource source = args.sources[blockIdx.x];
  release_successor();
  wait_for_predecessor();
  shift_tokens_of(args, source, threadIdx.x, kThreads);
}

__global__ void __launch_bounds__(kThreads)
    place_drafts(const __grid_constant__ PlaceDraftsArgs args) {
  wait_for_predecessor();
  const int row = blockIdx.x * kThreads + threadIdx.x;
  if (row < args.sequences.count * args.block_rows) place_draft(args, row);
}

__global__ void __launch_bounds__(kThreads)
    store_drafts(const __grid_constant__ StoreDraftsArgs args) {
  wait_for_predecessor();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index < args.sequences.count) store_drafts_of(args, index);
}

}  // namespace

void launch_look_up(const Queue& queue, const LookUpArgs& args) {
  launch(queue, look_up, {static_cast<unsigned>(args.run_count), kSamplerThreads}, args);
}

void launch_shift_tokens(const Queue& queue, const ShiftTokensArgs& args) {
  launch(queue, shift_tokens, {static_cast<unsigned>(args.source_count), kThreads}, args);
}

void launch_place_drafts(const Queue& queue, const PlaceDraftsArgs& args) {
  const unsigned blocks = ceil_div(args.sequences.count * args.block_rows, kThreads);
  launch(queue, place_drafts, {blocks, kThreads}, args);
}

void launch_store_drafts(const Queue& queue, const StoreDraftsArgs& args) {
  const unsigned blocks = ceil_div(args.sequences.count, kThreads);
  launch(queue, store_drafts, {blocks, kThreads}, args);
}

}  // namespace sailfin::cuda
