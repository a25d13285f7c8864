#include "text/grammar/schema/multiples.h"

#include <map>
#include <memory>
#include <tuple>
#include <vector>

namespace sailfin::grammar {
namespace {

constexpr Symbol kBase = 10;

/// An automaton over the remainder of the digits so far. Its states are made as they are reached.
/// The factor is below 10^18, so no product overflows.
class Remainders : public std::enable_shared_from_this<Remainders> {
 public:
  Remainders(Expressions& pool, std::uint64_t factor, Count decimals)
      : pool_(pool), factor_(factor), decimals_(decimals) {}

  Expr in_whole(std::uint64_t remainder, Count room) {
    Count needed = 0;
    while (!can_end(remainder, needed + decimals_)) ++needed;
    if (needed > room) return kNothing;
    return state({false, remainder, room}, shifted(remainder, decimals_) == 0, needed);
  }

 private:
  /// Whether it is past the point, the remainder, and the digits that may still come.
  using Key = std::tuple<bool, std::uint64_t, Count>;

  std::uint64_t shifted(std::uint64_t remainder, Count digits) const {
    pool_.spend(digits / 8);
    for (; digits > 0; --digits) remainder = remainder * kBase % factor_;
    return remainder;
  }

  /// Whether exactly so many more digits can leave no remainder.
  bool can_end(std::uint64_t remainder, Count digits) const {
    std::uint64_t missing = (factor_ - shifted(remainder, digits)) % factor_;
    for (; digits > 0 && missing > 0; --digits) missing /= kBase;
    return missing == 0;
  }

  Expr in_fraction(std::uint64_t remainder, Count room) {
    if (!can_end(remainder, room)) return kNothing;
    if (room == 0) return pool_.star(pool_.range('0', '0'));
    return state({true, remainder, room}, shifted(remainder, room) == 0, 0);
  }

  Expr state(const Key& key, bool is_multiple, Count min_length) {
    if (const auto found = states_.find(key); found != states_.end()) return found->second;
    return states_[key] = pool_.lazy(is_multiple, min_length,
                                     [self = shared_from_this(), key] { return self->body(key); });
  }

  Expr body(const Key& key) {
    const auto [is_fraction, remainder, room] = key;
    std::vector<Expr> ways;
    if (!is_fraction) {
      ways.push_back(pool_.concat(pool_.range('.', '.'), in_fraction(remainder, decimals_)));
    }
    const Count rest = room == kUnbounded ? room : room - 1;
    for (Symbol digit = 0; digit < kBase && room > 0; ++digit) {
      const std::uint64_t next = (remainder * kBase + digit) % factor_;
      ways.push_back(pool_.concat(pool_.range('0' + digit, '0' + digit),
                                  is_fraction ? in_fraction(next, rest) : in_whole(next, rest)));
    }
    return pool_.either(std::move(ways));
  }

  Expressions& pool_;
  std::uint64_t factor_;
  Count decimals_;
  std::map<Key, Expr> states_;
};

}  // namespace

Expr multiples_pattern(Expressions& pool, std::uint64_t factor, Count decimals, Count most_digits) {
  return std::make_shared<Remainders>(pool, factor, decimals)->in_whole(0, most_digits);
}

}  // namespace sailfin::grammar
