#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/json.h"

namespace sailfin {

/// Builds a Json from a parser's events, in linear time. The library's own builder scans an ordered
/// object for every key, which takes minutes on an object with a million of them.
class JsonBuilder {
 public:
  /// Copying and printing a value recurse, so depth must be bounded to keep the stack whole.
  static constexpr std::size_t kMaxDepth = 128;

  template <typename Value>
  void add(Value&& value) {
    if (depth_ == 0) {
      root_ = std::forward<Value>(value);
    } else if (Container& parent = open_[depth_ - 1]; parent.is_object) {
      parent.members[parent.next].second = std::forward<Value>(value);
    } else {
      parent.items.emplace_back(std::forward<Value>(value));
    }
  }

  /// False if that would be too deep.
  bool open(bool is_object);
  void key(std::string name);
  void close();

  Json take() { return std::move(root_); }

 private:
  struct Container {
    bool is_object = false;
    Json::array_t items;
    std::vector<std::pair<std::string, Json>> members;
    /// Empty while a scan is faster.
    std::unordered_map<std::string, std::size_t> places;
    /// The member whose value comes next.
    std::size_t next = 0;
  };

  Json root_;
  /// Those beyond `depth_` are kept for their memory.
  std::vector<Container> open_;
  std::size_t depth_ = 0;
};

}  // namespace sailfin
