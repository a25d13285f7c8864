#include "checkpoint/sharding/sharding.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace sailfin {
namespace {

/// The first parts take the units that are left over, and the last takes what fills no unit.
Range share_in_units(std::int64_t total, int parts, int index, std::int64_t unit) {
  const std::int64_t units = total / unit;
  const auto start_of = [&](std::int64_t part) {
    return part == parts ? total : (units / parts * part + std::min(part, units % parts)) * unit;
  };
  return {start_of(index), start_of(index + 1) - start_of(index)};
}

bool is_balanced(std::int64_t total, int parts, std::int64_t unit) {
  const std::int64_t largest = std::max(share_in_units(total, parts, 0, unit).count,
                                        share_in_units(total, parts, parts - 1, unit).count);
  return 10 * largest * parts <= 11 * total;
}

}  // namespace

Range share_of(std::int64_t total, int parts, int index) {
  constexpr std::int64_t kWidestUnit = 128;
  if (total < parts)
    fail("a width of {} cannot be divided among {} ranks; use fewer", total, parts);
  std::int64_t unit = kWidestUnit;
  while (total / unit < parts || (unit > kSmallestGroup && !is_balanced(total, parts, unit))) {
    unit /= 2;
  }
  return share_in_units(total, parts, index, unit);
}

void divide_gated_pair(WeightRequest& gate_up, WeightRequest& down, const Range& share) {
  for (Module& module : gate_up.modules) module.share = share;
  gate_up.sorted_for = down.modules.front().name;
  down.column_share = share;
  down.has_sorted_input = true;
}

void pick_of_heads(Module& module, const Range& heads, std::int64_t head_rows, const Range& part) {
  for (std::int64_t head = heads.first; head < heads.end(); ++head) {
    for (std::int64_t row = part.first; row < part.end(); ++row) {
      module.picked.push_back(static_cast<std::int32_t>(head * head_rows + row));
    }
  }
}

Range widened(const Range& range, std::int64_t unit, std::int64_t total) {
  const std::int64_t first = range.first / unit * unit;
  return {first, std::min(round_up(range.end(), unit), total) - first};
}

std::size_t kept_bytes(const WeightRequest& request, const Scheme& scheme) {
  const Range share = request.kept_columns();
  std::int64_t columns = share.count;
  Scheme cut = scheme;
  if (scheme.group_size != 0 && share.count < request.columns) {
    cut.group_size = std::max(std::gcd(scheme.group_size, share.first), kSmallestGroup);
    if (scheme.has_act_order && !request.has_sorted_input) {
      cut.group_size = kSmallestGroup;
      columns += ceil_div(request.columns, scheme.group_size) * kSmallestGroup / 2;
    }
  }
  return cut.bytes(request.kept_rows(), columns);
}

}  // namespace sailfin
