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

/// The flag that fixes the cache's size, or null.
const char* size_flag(const Settings& settings) {
  if (settings.blocks) return "--num-gpu-blocks-override";
  return settings.cache_bytes ? "--kv-cache-memory-bytes" : nullptr;
}

/// What that flag was given.
std::uint64_t given_size(const Settings& settings) {
  return settings.blocks ? *settings.blocks : settings.cache_bytes.value_or(0);
}

std::int64_t given_blocks(const Settings& settings, const CacheSpec& spec) {
  return static_cast<std::int64_t>(given_size(settings) /
                                   (settings.blocks ? 1 : spec.block_bytes()));
}

int checked_blocks(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  const std::int64_t blocks = given_blocks(settings, cache.spec);
  if (blocks * cache.block_bytes() > use.after.available) {
    fail("{} {} needs {}, but only {} is free; lower it", size_flag(settings), given_size(settings),
         show_bytes(blocks * cache.block_bytes()), show_bytes(use.after.available));
  }
  if (blocks > most_blocks(cache.spec)) {
    fail("{} is {}, but the KV cache can have at most {} pages", size_flag(settings),
         given_size(settings), most_blocks(cache.spec));
  }
  if (blocks == 0) {
    fail("{} is {}, but one page of the KV cache takes {} bytes; raise it", size_flag(settings),
         given_size(settings), cache.spec.block_bytes());
  }
  return static_cast<int>(blocks);
}

std::string way_to_more_cache(const Settings& settings, const MemoryUse& use) {
  if (size_flag(settings) != nullptr) return fmt::format("raise {}", size_flag(settings));
  return use.device == DeviceKind::kCpu ? "free some memory"
                                        : "raise --gpu-memory-utilization or free GPU memory";
}

std::string way_to_more_memory(const Settings& settings, DeviceKind device) {
  if (size_flag(settings) != nullptr) return fmt::format("lower {}", size_flag(settings));
  if (settings.is_length_fixed) return "lower --max-model-len";
  return way_to_more_cache(settings, {.device = device});
}

bool has_room_for_cache(const Settings& settings, const CacheDemand& cache, const MemoryUse& use) {
  if (size_flag(settings) != nullptr) {
    return given_blocks(settings, cache.spec) * cache.block_bytes() <= use.after.available;
  }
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
  const int blocks = size_flag(settings) != nullptr ? checked_blocks(settings, cache, use)
                                                    : blocks_that_fit(settings, cache, use);
  const int tokens = cache.spec.longest_in(blocks, settings.max_length);
  if (tokens == settings.max_length) return {.blocks = blocks, .max_length = tokens};

  const std::string advice = way_to_more_cache(settings, use);
  if (blocks == 0) fail("the model leaves no memory for the KV cache; {}", advice);
  if (tokens == 0) {
    fail("the KV cache has {}, but one request needs more than the {} of its recurrent state; {}",
         show_bytes(blocks * cache.block_bytes()),
         show_bytes(cache.spec.state_bytes() * cache.ranks), advice);
  }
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
