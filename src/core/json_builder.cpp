#include "core/json_builder.h"

#include <algorithm>

namespace sailfin {

bool JsonBuilder::open(bool is_object) {
  if (depth_ == kMaxDepth) return false;
  if (depth_ == open_.size()) open_.emplace_back();
  open_[depth_++].is_object = is_object;
  return true;
}

void JsonBuilder::key(std::string name) {
  constexpr std::size_t kMostScanned = 16;
  auto& [is_object, items, members, places, next] = open_[depth_ - 1];
  if (members.size() <= kMostScanned) {
    next = std::ranges::find(members, name, &std::pair<std::string, Json>::first) - members.begin();
  } else {
    for (std::size_t i = places.size(); i < members.size(); ++i) places[members[i].first] = i;
    next = places.try_emplace(name, members.size()).first->second;
  }
  if (next == members.size()) members.emplace_back(std::move(name), nullptr);
}

void JsonBuilder::close() {
  Container& closed = open_[--depth_];
  if (!closed.is_object) return add(std::exchange(closed.items, {}));
  Json::object_t object;
  object.reserve(closed.members.size());
  for (auto& [name, value] : closed.members) {
    object.emplace_back(std::move(name), std::move(value));
  }
  closed.members.clear();
  // Clearing would leave all its buckets for the next object to clear again.
  if (!closed.places.empty()) decltype(closed.places)().swap(closed.places);
  add(std::move(object));
}

}  // namespace sailfin
