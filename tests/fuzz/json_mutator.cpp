// Changed bytes seldom leave JSON valid. So most mutations change one value of a part that is JSON,
// and the rest are libFuzzer's own.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <utility>

#include "core/json.h"
#include "fuzz/harness.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace sailfin::fuzz {
namespace {

constexpr const char* kEdgeValues = R"([null, true, false, "", [], {}, [[]], [null], -1, 0, 1, 2, 3,
  4, 7, 8, 16, 24, 32, 33, 64, 128, 1024, 2147483647, 2147483648, -2147483649, 9007199254740992,
  9223372036854775807, -9223372036854775808, 18446744073709551615, 0.5, -0.0, 1e-44, 3e38, 1e308])";

class Mutator {
 public:
  /// Empty leaves it to libFuzzer.
  std::string mutate(const Input& input, unsigned seed) {
    random_.seed(seed);
    if (below(4) == 0) return {};
    const std::size_t chosen = below(input.size());
    std::string result;
    for (std::size_t i = 0; i < input.size(); ++i) {
      if (i > 0) result += kSeparator;
      result += i == chosen ? with_other_value(input[i]) : input[i];
    }
    return result;
  }

 private:
  struct Member {
    std::string key;
    Json value;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }

  static std::string with_other_bytes(std::string text) {
    constexpr std::size_t kRoom = 64;
    const std::size_t size = text.size();
    text.resize(size + kRoom);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  std::string with_other_value(std::string_view text) {
    Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!root.is_structured()) return with_other_bytes(std::string(text));
    std::vector<Json*> nodes = {&root};
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (!nodes[i]->is_structured()) continue;
      for (Json& child : *nodes[i]) nodes.push_back(&child);
    }
    remember(*nodes[below(nodes.size())]);
    remember(root);
    change(below(4) == 0 ? root : *nodes[below(nodes.size())]);
    return root.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::ignore);
  }

  /// Members travel from one input to another this way.
  void remember(const Json& node) {
    if (!node.is_object() || node.empty()) return;
    const auto member = std::next(node.begin(), below(node.size()));
    seen_[seen_count_++ % seen_.size()] = {member.key(), member.value()};
  }

  void change(Json& node) {
    static const Json kEdges = Json::parse(kEdgeValues);
    const Member& other = seen_[below(std::clamp<std::size_t>(seen_count_, 1, seen_.size()))];
    if (below(node.is_structured() ? 8 : 2) == 0) {
      node = below(4) == 0 ? other.value : kEdges[below(kEdges.size())];
    } else if (node.is_structured() && !node.empty() && below(4) == 0) {
      node.erase(std::next(node.begin(), below(node.size())));
    } else if (node.is_object()) {
      node[below(4) == 0 ? with_other_bytes(other.key) : other.key] = other.value;
    } else if (node.is_array()) {
      node.push_back(node.empty() || below(2) == 0 ? other.value : node[below(node.size())]);
    } else if (node.is_string()) {
      node = with_other_bytes(node.get<std::string>());
    } else {
      node = node.is_boolean() ? Json(node == false) : Json(below(130));
    }
  }

  std::minstd_rand random_;
  std::array<Member, 1024> seen_;
  std::size_t seen_count_ = 0;
};

}  // namespace
}  // namespace sailfin::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  using namespace sailfin::fuzz;
  static Mutator mutator;
  const std::string result = mutator.mutate(Input({reinterpret_cast<char*>(data), size}), seed);
  if (result.empty() || result.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(result, data);
  return result.size();
}
