#include "engine/memory/memory_plan.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/error.h"
#include "core/math.h"

namespace sailfin {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr double kGibibyte = 1 << 30;

/// For what comes after the cache: graphs, and kernels that the driver loads at their first use.
constexpr double kGpuReserve = 512 * kMebibyte;
/// For what no estimate counts: the driver's rounding, and the fixed part of the workspace.
constexpr std::size_t kGpuUncounted = std::size_t{256} << 20;
constexpr double kCpuCacheBytes = 4 * kGibibyte;
/// The host keeps books on every page. Only a tiny model on a large GPU could have more tokens.
constexpr int kMostUsefulTokens = 1 << 24;
/// Step::cache_slots has 32 bits.
constexpr std::int64_t kMostCacheSlots = std::numeric_limits<std::int32_t>::max();

/// Other processes do not count against the share, but what they hold cannot be had.
double gpu_cache_bytes(const Settings& settings, const MemoryUse& use) {
  const double available = use.after.available;
  const double taken = std::max(static_cast<double>(use.before.available) - available, 0.0);
  const double share = settings.memory_utilization * use.after.total;
  return std::max(std::min(share - taken, available) - kGpuReserve, 0.0);
}

/// A CPU shares its memory with everything else, so it takes more only for a context asked for.
double cpu_cache_bytes(const Settings& settings, double context_bytes, const MemoryUse& use) {
  const double available = use.after.available;
  const double modest = std::min(kCpuCacheBytes, available / 2);
  return settings.is_length_fixed ? std::clamp(context_bytes, modest, available) : modest;
}

std::int64_t most_blocks(const CacheSpec& spec) {
  return kMostCacheSlots / spec.page_size() / spec.groups();
}

int blocks_that_fit(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  const std::int64_t context = cache.spec.blocks_for(settings.max_length);
  const double bytes = use.device == DeviceKind::kCpu
                           ? cpu_cache_bytes(settings, context * cache.block_bytes(), use)
                           : gpu_cache_bytes(settings, use);
  const std::int64_t useful = kMostUsefulTokens / settings.page_size / cache.spec.groups();
  return static_cast<int>(std::min<double>(bytes / cache.block_bytes(),
                                           std::clamp(context, useful, most_blocks(cache.spec))));
}

void check_override(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  const int blocks = *settings.blocks;
  if (blocks * cache.block_bytes() > use.after.available) {
    fail("--num-gpu-blocks-override {} needs {}, but only {} is free; lower it", blocks,
         show_bytes(blocks * cache.block_bytes()), show_bytes(use.after.available));
  }
  if (blocks > most_blocks(cache.spec)) {
    fail("--num-gpu-blocks-override is {}, but the KV cache can have at most {} pages", blocks,
         most_blocks(cache.spec));
  }
}

const char* way_to_more_cache(const Settings& settings, const MemoryUse& use) {
  if (settings.blocks) return "raise --num-gpu-blocks-override";
  return use.device == DeviceKind::kCpu ? "free some memory"
                                        : "raise --gpu-memory-utilization or free GPU memory";
}

const char* way_to_more_memory(const Settings& settings, DeviceKind device) {
  if (settings.blocks) return "lower --num-gpu-blocks-override";
  if (settings.is_length_fixed) return "lower --max-model-len";
  return way_to_more_cache(settings, {.device = device});
}

bool has_room_for_cache(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  if (settings.blocks) return *settings.blocks * cache.block_bytes() <= use.after.available;
  const int least_tokens = settings.is_length_fixed ? settings.max_length : 1;
  return blocks_that_fit(settings, cache, use) >= cache.spec.blocks_for(least_tokens);
}

/// The largest number up to `most` for which `holds`, or zero. It holds for all smaller ones.
int largest_where(int most, const std::function<bool(int)>& holds) {
  std::int64_t good = 0;
  std::int64_t bad = std::int64_t{most} + 1;
  while (good + 1 < bad) {
    const std::int64_t next = std::min((good + bad) / 2, std::max<std::int64_t>(2 * good, 1));
    (holds(static_cast<int>(next)) ? good : bad) = next;
  }
  return static_cast<int>(good);
}

}  // namespace

MemoryUse expected_use(DeviceKind device, const MemoryStatus& memory, std::size_t model_bytes) {
  const std::size_t bytes = model_bytes + (device == DeviceKind::kCpu ? 0 : kGpuUncounted);
  return {device, memory, {memory.total, memory.available - std::min(bytes, memory.available)}};
}

void check_model_fits(std::size_t model_bytes, const MemoryStatus& memory) {
  if (model_bytes <= memory.available) return;
  fail(
      "the model's weights and activations need {}, but only {} of {} is free; free some memory, "
      "lower --max-num-batched-tokens and --max-num-seqs, divide the model with "
      "--tensor-parallel-size, or take a smaller one",
      show_bytes(model_bytes), show_bytes(memory.available), show_bytes(memory.total));
}

void check_steps_fit(const Settings& settings, const CacheDemand& cache, DeviceKind device,
                     const MemoryStatus& memory, const MemoryNeed& need) {
  const int most_rows = largest_where(settings.limits.rows, [&](int rows) {
    const StepLimits limits = {rows, std::min(rows, settings.limits.sequences)};
    const MemoryUse use = expected_use(device, memory, need(limits));
    return use.after.available > 0 && has_room_for_cache(settings, cache, use);
  });
  if (most_rows == 0 || most_rows == settings.limits.rows) return;
  fail(
      "steps of {} tokens do not fit beside the weights and the KV cache, with {} of {} free; "
      "lower --max-num-batched-tokens to {} or less, or {}",
      settings.limits.rows, show_bytes(memory.available), show_bytes(memory.total), most_rows,
      way_to_more_memory(settings, device));
}

CachePlan plan_cache(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  if (settings.blocks) check_override(settings, cache, use);
  const int blocks = settings.blocks.value_or(blocks_that_fit(settings, cache, use));
  const int tokens = cache.spec.longest_in(blocks, settings.max_length);
  if (tokens == settings.max_length) return {.blocks = blocks, .max_length = tokens};

  const char* advice = way_to_more_cache(settings, use);
  if (blocks == 0) fail("the model leaves no memory for the KV cache; {}", advice);
  if (settings.is_length_fixed) {
    fail("--max-model-len is {}, but the KV cache holds only {} tokens ({}); lower it, or {}",
         settings.max_length, tokens, show_bytes(blocks * cache.block_bytes()), advice);
  }
  return {.blocks = blocks, .max_length = tokens};
}

std::string show_bytes(double bytes) {
  return bytes < kGibibyte ? fmt::format("{:.1f} MiB", bytes / kMebibyte)
                           : fmt::format("{:.1f} GiB", bytes / kGibibyte);
}

}  // namespace sailfin
