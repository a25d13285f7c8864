#include "ops/shared_keys.h"

#include <unordered_map>

#include "core/error.h"

namespace sailfin {

std::vector<SharingGroup> sharing_groups(std::span<const SequenceSpan> spans, int level) {
  std::vector<SharingGroup> groups;
  std::unordered_map<std::int32_t, std::size_t> places;
  for (std::int32_t index = 0; index < std::ssize(spans); ++index) {
    const SequenceSpan& span = spans[index];
    const SharedKeys keys = span.shared.at(level);
    if (keys.end == 0) continue;
    if (!span.is_decode() || keys.end > span.least_position() || keys.end % kSharedKeysStep != 0) {
      fail("a span of {} rows from position {} cannot share {} keys", span.query_count,
           span.least_position(), keys.end);
    }
    const auto [place, is_new] = places.try_emplace(keys.group, groups.size());
    if (is_new) groups.push_back({.keys = keys.end});
    SharingGroup& group = groups[place->second];
    group.members.push_back(index);
    for (int row = 0; row < span.query_count; ++row) group.rows.push_back(span.first_row + row);
  }
  // The others may be in the step's other half, or may not draft.
  std::erase_if(groups, [](const SharingGroup& group) { return group.members.size() < 2; });
  return groups;
}

}  // namespace sailfin
