#include "engine/memory/host_tier_plan.h"

#include <algorithm>

#include "core/log.h"
#include "engine/memory/memory_plan.h"

namespace sailfin {
namespace {

constexpr double kGibibyte = 1 << 30;
constexpr double kDefaultShare = 0.25;
constexpr double kMostByDefault = 64 * kGibibyte;

}  // namespace

int plan_host_pages(const Settings& settings, const CacheSpec& spec, int blocks,
                    const MemoryStatus& host) {
  const HostTierSize& asked = settings.host_tier;
  const Layout& layout = settings.layout;
  const double cache_bytes = static_cast<double>(spec.block_bytes()) * blocks;
  double available = static_cast<double>(host.available) / layout.ranks_on_node();
  // A CPU's cache takes its memory only as it fills.
  if (settings.device == DeviceKind::kCpu) available = std::max(available - cache_bytes, 0.0);

  const bool is_given = asked.gibibytes || asked.ratio;
  double bytes = 0;
  if (is_given) {
    bytes = asked.gibibytes ? *asked.gibibytes * kGibibyte / layout.tp_size
                            : *asked.ratio * cache_bytes;
  } else if (asked.has_default) {
    bytes = std::min(available * kDefaultShare, kMostByDefault / layout.ranks());
  }
  if (const double most = available * asked.most_share; bytes > most) {
    if (is_given) {
      log_warning(
          "The host tier is cut from {} to {} for each rank, which is {:.0f}% of the available "
          "memory; free some, or raise --hicache-host-memory-fraction",
          show_bytes(bytes), show_bytes(most), 100 * asked.most_share);
    }
    bytes = most;
  } else if (is_given && bytes > 0 && bytes < spec.block_bytes()) {
    log_warning("There is no host tier, as one page takes {} bytes; raise --kv-offloading-size",
                spec.block_bytes());
  }
  const double useful = std::max(kMostUsefulTokens / spec.page_size() / spec.groups(), 1);
  return static_cast<int>(std::min(bytes / spec.block_bytes(), useful)) * spec.groups();
}

}  // namespace sailfin
