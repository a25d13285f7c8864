#include "cache/cache_spec.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/math.h"

namespace sailfin {
namespace {

/// Whether planes of the layer can share one of `unit` bytes.
bool spreads_over(const CacheNeed& need, std::size_t unit) {
  return unit > 0 && need.spreadable_planes > 0 && need.planes.front() < unit &&
         unit % need.planes.front() == 0;
}

/// The size of the largest spreadable planes, or zero if no others can share them.
std::size_t shared_unit(std::span<const CacheNeed> needs) {
  std::size_t unit = 0;
  for (const CacheNeed& need : needs) {
    if (need.spreadable_planes > 0) unit = std::max(unit, need.planes.front());
  }
  const auto spreads = [&](const CacheNeed& need) { return spreads_over(need, unit); };
  return std::ranges::any_of(needs, spreads) ? unit : 0;
}

/// How much of a group's size the layer takes.
double weight_of(const CacheNeed& need, std::size_t unit) {
  if (unit == 0) return 1;
  // A small plane beside the keys and values is not worth a group of its own.
  const double planes = need.spreadable_planes > 0 ? need.spreadable_planes : need.planes.size();
  return planes * static_cast<double>(need.planes.front()) / static_cast<double>(unit);
}

}  // namespace

CacheSpec::CacheSpec(std::span<const CacheNeed> needs, int page_size, int max_length)
    : page_size_(page_size), layers_(needs.size()) {
  // One group wastes nothing on short contexts, but frees nothing on long ones.
  std::vector<int> all(needs.size());
  std::iota(all.begin(), all.end(), 0);
  add_group(/*window=*/0, all, needs);

  const auto waste_of = [&](const CacheSpec& spec) {
    const auto short_bytes = static_cast<double>(spec.bytes_per_token());
    return short_bytes * (short_bytes / spec.groups() * spec.pages_for(max_length));
  };
  // More groups must be worth their tables.
  constexpr double kLeastGain = 0.98;
  for (int size = static_cast<int>(needs.size()); size > 0; --size) {
    CacheSpec other = in_groups_of(size, /*unit=*/0, needs, page_size);
    if (other.groups() > kMostGroups) break;
    const double bar = other.groups() > groups() ? kLeastGain : 1;
    if (waste_of(other) <= bar * waste_of(*this)) *this = std::move(other);
  }
  const std::size_t unit = shared_unit(needs);
  for (int size = unit == 0 ? 0 : 2 * static_cast<int>(needs.size()); size > 0; --size) {
    CacheSpec other = in_groups_of(size, unit, needs, page_size);
    if (other.groups() > kMostGroups) break;
    if (waste_of(other) <= kLeastGain * waste_of(*this)) *this = std::move(other);
  }
  add_state(needs);
}

CacheSpec CacheSpec::in_groups_of(int size, std::size_t unit, std::span<const CacheNeed> needs,
                                  int page_size) {
  std::map<int, std::vector<int>> by_window;
  for (int layer = 0; layer < std::ssize(needs); ++layer) {
    if (!needs[layer].planes.empty()) by_window[needs[layer].window].push_back(layer);
  }
  CacheSpec spec(page_size);
  spec.layers_.resize(needs.size());
  for (const auto& [window, alike] : by_window) {
    for (std::span rest(alike); !rest.empty();) {
      std::size_t count = 1;
      for (double taken = weight_of(needs[rest.front()], unit); count < rest.size(); ++count) {
        taken += weight_of(needs[rest[count]], unit);
        if (taken > size) break;
      }
      spec.add_group(window, rest.first(count), needs, unit);
      rest = rest.subspan(count);
    }
  }
  return spec;
}

void CacheSpec::add_group(int window, std::span<const int> members,
                          std::span<const CacheNeed> needs, std::size_t unit) {
  // For each size, where the planes of the pool begin that the group has not taken.
  std::map<std::size_t, std::ptrdiff_t> untaken;
  const auto take = [&](std::size_t bytes) {
    const std::ptrdiff_t plane =
        std::find(planes_.begin() + untaken[bytes], planes_.end(), bytes) - planes_.begin();
    if (plane == std::ssize(planes_)) planes_.push_back(bytes);
    untaken[bytes] = plane + 1;
    return static_cast<int>(plane);
  };
  // The latest plane that smaller ones share.
  int shared = 0;
  std::size_t used = unit;
  for (const int member : members) {
    const CacheNeed& need = needs[member];
    Layer& layer = layers_[member];
    layer.group = groups();
    if (spreads_over(need, unit)) layer.spread = static_cast<int>(unit / need.planes.front());
    for (const std::size_t bytes : need.planes) {
      const bool is_spread = layer.spread > 1 && std::ssize(layer.planes) < need.spreadable_planes;
      if (is_spread && used + bytes > unit) {
        shared = take(unit);
        used = 0;
      }
      layer.planes.push_back(is_spread ? shared : take(bytes));
      layer.offsets.push_back(is_spread ? std::exchange(used, used + bytes) : 0);
    }
  }
  windows_.push_back(window);
}

void CacheSpec::add_state(std::span<const CacheNeed> needs) {
  std::int64_t bytes = 0;
  for (std::size_t layer = 0; layer < needs.size(); ++layer) {
    layers_[layer].first_state_byte = bytes;
    bytes += round_up(static_cast<std::int64_t>(needs[layer].state_bytes), StateMemory::kAlignment);
  }
  if (bytes == 0) return;
  const auto count_of = [&](std::size_t size) { return std::ranges::count(planes_, size); };
  const auto cell_of = [&](std::size_t size) { return std::bit_floor(size * page_size_); };
  const auto room_of = [&](std::size_t size) {
    return static_cast<std::int64_t>(count_of(size) * cell_of(size));
  };
  const std::size_t size = std::ranges::max(planes_, {}, room_of);
  state_ = {.pages = static_cast<int>(ceil_div(bytes, room_of(size))),
            .plane_size = size,
            .planes = static_cast<int>(count_of(size)),
            .cell_bits = std::countr_zero(cell_of(size))};
}

std::size_t CacheSpec::bytes_per_token() const {
  return windows_.size() * std::reduce(planes_.begin(), planes_.end());
}

int CacheSpec::first_page(int group, int position) const {
  return window(group) == 0 ? 0 : std::max(position + 1 - window(group), 0) / page_size_;
}

std::int64_t CacheSpec::pages_for(int length) const {
  const std::int64_t whole = ceil_div(std::int64_t{length}, page_size_);
  std::int64_t pages = state_.pages;
  for (const std::int64_t window : windows_) {
    // A page of new tokens, and the window before it, may each start within a page.
    pages += window == 0 ? whole : std::min(whole, ceil_div(window - 1, page_size_) + 2);
  }
  return pages;
}

std::int64_t CacheSpec::blocks_for(int length) const {
  return ceil_div(pages_for(length), groups());
}

int CacheSpec::longest_in(std::int64_t blocks, int most) const {
  const auto fits = [&](int shorter) { return blocks_for(shorter + 1) <= blocks; };
  const auto lengths = std::views::iota(0, most);
  return static_cast<int>(std::ranges::partition_point(lengths, fits) - lengths.begin());
}

}  // namespace sailfin
