#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace sailfin::tokenizing {

/// A hash table in one array, for a number of keys known in advance. A vocabulary's 400,000 tokens
/// and merges would cost std::unordered_map as many allocations, and a look-up two cache misses.
template <typename Key, typename Value>
class FlatMap {
 public:
  /// At most `capacity` different keys may be set.
  explicit FlatMap(std::size_t capacity)
      : slots_(std::bit_ceil(2 * capacity + 1)), bits_(std::countr_zero(slots_.size())) {}

  void set(const Key& key, const Value& value) { slots_[place_of(key)].emplace(key, value); }

  const Value* find(const Key& key) const {
    const auto& slot = slots_[place_of(key)];
    return slot ? &slot->second : nullptr;
  }

 private:
  std::size_t place_of(const Key& key) const {
    // std::hash leaves integers as they are, so spread them: multiply by 2^64 / golden ratio.
    constexpr std::uint64_t kSpreader = 0x9E3779B97F4A7C15;
    const std::size_t mask = slots_.size() - 1;
    std::size_t place = std::rotl(std::hash<Key>{}(key)*kSpreader, bits_) & mask;
    while (slots_[place] && slots_[place]->first != key) place = (place + 1) & mask;
    return place;
  }

  std::vector<std::optional<std::pair<Key, Value>>> slots_;
  int bits_;
};

}  // namespace sailfin::tokenizing
