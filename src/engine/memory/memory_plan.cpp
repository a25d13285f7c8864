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

int pages_that_fit(const Settings& settings, double page_bytes, const MemoryUse& use) {
  const std::int64_t context_pages =
      ceil_div(std::int64_t{settings.max_length}, settings.page_size);
  const double bytes = use.device == DeviceKind::kCpu
                           ? cpu_cache_bytes(settings, context_pages * page_bytes, use)
                           : gpu_cache_bytes(settings, use);
  const std::int64_t most_pages = std::clamp<std::int64_t>(
      context_pages, kMostUsefulTokens / settings.page_size, kMostCacheSlots / settings.page_size);
  return static_cast<int>(std::min<double>(bytes / page_bytes, most_pages));
}

void check_override(const Settings& settings, double page_bytes, const MemoryUse& use) {
  const int pages = *settings.page_count;
  if (pages * page_bytes > use.after.available) {
    fail("--num-gpu-blocks-override {} needs {}, but only {} is free; lower it", pages,
         show_bytes(pages * page_bytes), show_bytes(use.after.available));
  }
  if (pages > kMostCacheSlots / settings.page_size) {
    fail("--num-gpu-blocks-override is {}, but the KV cache can have at most {} pages", pages,
         kMostCacheSlots / settings.page_size);
  }
}

const char* way_to_more_cache(const Settings& settings, const MemoryUse& use) {
  if (settings.page_count) return "raise --num-gpu-blocks-override";
  return use.device == DeviceKind::kCpu ? "free some memory"
                                        : "raise --gpu-memory-utilization or free GPU memory";
}

const char* way_to_more_memory(const Settings& settings, DeviceKind device) {
  if (settings.page_count) return "lower --num-gpu-blocks-override";
  if (settings.is_length_fixed) return "lower --max-model-len";
  return way_to_more_cache(settings, {.device = device});
}

bool has_room_for_cache(const Settings& settings, double page_bytes, const MemoryUse& use) {
  if (settings.page_count) return *settings.page_count * page_bytes <= use.after.available;
  const int least_tokens = settings.is_length_fixed ? settings.max_length : 1;
  return pages_that_fit(settings, page_bytes, use) * settings.page_size >= least_tokens;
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

void check_steps_fit(const Settings& settings, std::size_t bytes_per_token, DeviceKind device,
                     const MemoryStatus& memory, const MemoryNeed& need) {
  const double page_bytes = static_cast<double>(bytes_per_token) * settings.page_size;
  const int most_rows = largest_where(settings.limits.rows, [&](int rows) {
    const StepLimits limits = {rows, std::min(rows, settings.limits.sequences)};
    const MemoryUse use = expected_use(device, memory, need(limits));
    return use.after.available > 0 && has_room_for_cache(settings, page_bytes, use);
  });
  if (most_rows == 0 || most_rows == settings.limits.rows) return;
  fail(
      "steps of {} tokens do not fit beside the weights and the KV cache, with {} of {} free; "
      "lower --max-num-batched-tokens to {} or less, or {}",
      settings.limits.rows, show_bytes(memory.available), show_bytes(memory.total), most_rows,
      way_to_more_memory(settings, device));
}

CachePlan plan_cache(const Settings& settings, std::size_t bytes_per_token, const MemoryUse& use) {
  const double page_bytes = static_cast<double>(bytes_per_token) * settings.page_size;
  if (settings.page_count) check_override(settings, page_bytes, use);
  const int pages = settings.page_count.value_or(pages_that_fit(settings, page_bytes, use));
  const int tokens = pages * settings.page_size;
  if (tokens >= settings.max_length)
    return {.page_count = pages, .max_length = settings.max_length};

  const char* advice = way_to_more_cache(settings, use);
  if (pages == 0) fail("the model leaves no memory for the KV cache; {}", advice);
  if (settings.is_length_fixed) {
    fail("--max-model-len is {}, but the KV cache holds only {} tokens ({}); lower it, or {}",
         settings.max_length, tokens, show_bytes(pages * page_bytes), advice);
  }
  return {.page_count = pages, .max_length = tokens};
}

std::string show_bytes(double bytes) {
  return bytes < kGibibyte ? fmt::format("{:.1f} MiB", bytes / kMebibyte)
                           : fmt::format("{:.1f} GiB", bytes / kGibibyte);
}

}  // namespace sailfin
