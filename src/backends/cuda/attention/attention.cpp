#include "backends/cuda/attention/attention.h"

#include <optional>

#include "core/error.h"
#include "ops/shared_keys.h"

namespace sailfin::cuda {
namespace {

/// Where the prefills' keys and values go, if widening them once pays and they fit.
std::optional<LayerCache> wide_cache(const Queue& queue, const AttentionArgs& args,
                                     std::span<std::byte> memory) {
  const AttentionShape& shape = args.shape;
  const Step& step = args.step;
  // Writing a key and reading it back costs what so many tiles lose by widening it.
  const int least_tiles = queue.tuning->get("widen_tiles", 8);
  if (args.cache.type != DType::kFloat8 || !queue.gpu.has.wgmma || shape.window > 0 ||
      shape.is_sparse() ||
      step.prefill_scores * group_size(shape) < step.prefill_keys * least_tiles * kPrefillQueries) {
    return std::nullopt;
  }
  const std::size_t plane =
      step.prefill_keys * shape.kv_heads * shape.head_dim * size_of(args.qkv.type);
  if (2 * plane > memory.size()) return std::nullopt;
  LayerCache wide = args.cache;
  wide.type = args.qkv.type;
  wide.keys = memory.data();
  wide.values = memory.data() + plane;
  return wide;
}

void launch_prefill(const Queue& queue, const PrefillParams& params) {
  if (params.args.shape.head_dim != kSplitHead) {
    (queue.gpu.has.wgmma ? launch_hopper_prefill : launch_portable_prefill)(queue, params);
  } else if (queue.gpu.has.wgmma && params.args.cache.type != DType::kFloat8) {
    launch_hopper_split_prefill(queue, params);
  } else {
    launch_portable_split_prefill(queue, params);
  }
  (params.takes_shared ? launch_shared_merge : launch_merge)(queue, params);
}

}  // namespace

void launch_attention(const Queue& queue, const AttentionArgs& args, AttentionScratch scratch,
                      std::span<std::byte> memory) {
  const Step& step = args.step;
  const AttentionPlanner planner(queue.gpu, *queue.tuning, args.shape);
  if (planner.tiles_every_span()) return launch_portable_split_prefill(queue, {args});
  if (queue.tuning->is_deterministic()) {
    if (step.has_prefill) launch_portable_prefill(queue, {args});
    if (step.decode_rows > 0 || (step.has_prefill && args.shape.is_sparse()))
      launch_segment_decode(queue, args, scratch);
    return;
  }
  const bool shares = shares_keys(args.shape, step) && step.decode_rows > 0;
  if (shares) {
    constexpr std::size_t kAlignment = 1024;
    const std::size_t bytes =
        round_up(sizeof(float) * step.rows * args.shape.query_heads, kAlignment);
    if (bytes > memory.size()) fail("attention needs {} bytes of scratch memory", bytes);
    scratch.log_sums = reinterpret_cast<float*>(memory.data());
    memory = memory.subspan(bytes);
  }
  const SpanKernel kernel = planner.span_kernel(step);
  if (step.has_prefill || kernel == SpanKernel::kTiles) {
    PrefillParams params = {args, scratch};
    // The tiles of decodes read too few times, and so would hold up the rest.
    const std::optional wide =
        kernel == SpanKernel::kTiles ? std::nullopt : wide_cache(queue, args, memory);
    if (wide) {
      launch_widen_keys(queue, args, *wide);
      params.args.cache = *wide;
      params.args.shape.foreign_heads = 0;
      params.has_packed_pages = true;
    }
    launch_prefill(queue, params);
  }
  if (step.decode_rows == 0) return;
  (kernel == SpanKernel::kSpans ? launch_hopper_spans : launch_decode)(queue, args, scratch);
  if (shares) launch_prefill(queue, {args, scratch, /*takes_shared=*/true});
}

}  // namespace sailfin::cuda
