#include "models/partition.h"

#include <fmt/core.h>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {

Range Partition::share(std::int64_t total) const { return share_of(total, tp_size, tp_rank()); }

std::optional<std::string> Partition::obstacle_to_share(std::int64_t total) const {
  if (total >= tp_size) return std::nullopt;
  return fmt::format("the model's MLP or vocabulary is too small for {} ranks", tp_size);
}

}  // namespace sailfin
