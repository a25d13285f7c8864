#include "backends/cuda/plans/tuning.h"

#include <algorithm>
#include <array>

#include "core/environment.h"
#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin::cuda {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({
    "portable",          // Only the kernels that Ampere has.
    "portable_as",       // With it: the architecture to stand in for, such as 120.
    "shared_kib",        // With it: Gpu::shared_bytes
    "deterministic",     // What --deterministic sets.
    "cublas",            // 1: cuBLASLt for every product; 0: for none.
    "atomic",            // Allows Meeting::kAtomic.
    "gemm_rows",         // GemmPlan::tile_rows
    "gemm_tokens",       // GemmPlan::tile_tokens
    "gemm_split",        // GemmPlan::split
    "gemm_meet",         // GemmPlan::meeting
    "gemm_slices",       // GemmPlan::slices
    "gemm_kib",          // The shared memory that a block may take.
    "gemm_pair",         // GemmPlan::pair
    "gemm_boxes",        // GemmPlan::boxes
    "gemm_band",         // GemmPlan::band
    "gemm_lead",         // GemmPlan::lead
    "gemm_claims",       // GemmPlan::claims_tiles
    "gemm_parts",        // GemmPlan::scales_parts
    "skinny_tokens",     // The most that the skinny GEMM takes, but for a router's.
    "skinny_mib",        // Its largest weight.
    "skinny_items",      // SkinnyPlan::slice_items
    "skinny_strips",     // SkinnyPlan::strips
    "moe_direct",        // The most tokens whose experts' GEMMs route for themselves.
    "lora_splits",       // The most LoraLaunch::splits.
    "lora_fused",        // The most rows for LoraLaunch::is_fused.
    "lora_blocks",       // Of a fused launch.
    "moe_gather",        // GroupedShape::gathers
    "decode_split",      // Cuts every sequence into this many pieces.
    "decode_blocks",     // DecodeGrid::blocks
    "decode_warps",      // DecodeGrid::warps
    "span_queries",      // Decodes with more queries go to the prefill kernel.
    "shared_mib",        // SharingCost::bytes
    "widen_tiles",       // Prefills that read each key so often widen an FP8 cache first.
    "latent_rows",       // Prefills that read each key with so many rows expand a latent cache.
    "latent_mib",        // The room for what they expand.
    "latent_early",      // PrefillParams::early_blocks
    "packed_groups",     // The warpgroups of packed attention: 2, 3, or 0 for mma.sync.
    "delta_prefetch",    // 0: the recurrence does not prefetch its next band.
    "delta_warps",       // Of a block of the recurrence: 2, 4 or 8.
    "sparse_units",      // The most units of a Slice.
    "sparse_item",       // SparsePlanner::item_tokens
    "sparse_merge",      // SparsePlanner::merged_heads
    "sparse_scored",     // SparsePlanner::scored_rows
    "copy_method",       // Of the host tier. 0: pitched copies; 1: batches; 2: row by row.
    "copy_mib",          // HostLink::Portions::copy_bytes
    "pin_mib",           // HostLink::Portions::pin_bytes
    "pin_percent",       // The share of the time that pinning may take while steps run.
    "lose_peer_writes",  // The probe's kernels write to their own memory, and not to the peer's.
});

}  // namespace

Tuning::Tuning(std::string_view text) {
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(','));
    text.remove_prefix(std::min(entry.size() + 1, text.size()));
    const std::string_view key = entry.substr(0, entry.find('='));
    const std::string_view digits = entry.substr(std::min(key.size() + 1, entry.size()));
    const std::optional<int> value = parse_non_negative<int>(digits);
    const bool is_known = std::ranges::count(kNames, key.substr(0, key.find('@'))) > 0;
    if (!is_known || !value) {
      fail("SAILFIN_CUDA_TUNING holds '{}', which is not a known NAME=NUMBER; remove it", entry);
    }
    values_[std::string(key)] = *value;
  }
}

Tuning Tuning::from_environment() {
  return Tuning(environment_variable("SAILFIN_CUDA_TUNING").value_or(""));
}

int Tuning::get(std::string_view name, int otherwise) const {
  const auto found = values_.find(name);
  return found == values_.end() ? otherwise : found->second;
}

int Tuning::get(std::string_view name, std::int64_t rows, std::int64_t columns,
                int otherwise) const {
  if (values_.empty()) return otherwise;
  return get(fmt::format("{}@{}x{}", name, rows, columns), get(name, otherwise));
}

}  // namespace sailfin::cuda
