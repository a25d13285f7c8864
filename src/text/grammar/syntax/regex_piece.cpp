#include "text/grammar/syntax/regex_piece.h"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "text/grammar/syntax/character_classes.h"

namespace sailfin::grammar {
namespace {

using Rest = RegexPiece::Rest;

enum Context : std::size_t { kAtStart, kAfterWord, kAfterOther, kIdleAfterWord, kIdleAfterOther };

template <typename Function>
Rest for_each_context(const Function& function) {
  return {function(kAtStart), function(kAfterWord), function(kAfterOther), function(kIdleAfterWord),
          function(kIdleAfterOther)};
}

Rest everywhere(Expr rest) {
  return for_each_context([rest](Context /*at*/) { return rest; });
}

Expr shorthand(Expressions& pool, char letter) { return pool.one_of(*shorthand_class(letter)); }

Rest plain_before(Expressions& pool, Expr plain, const Rest& rest) {
  const auto ending_in = [&](Expr last, Expr then) {
    return pool.concat(pool.both({plain, pool.concat(kAnyText, last)}), then);
  };
  return for_each_context([&](Context context) {
    const Expr skipped = pool.is_nullable(plain) ? rest[context] : kNothing;
    if (rest[kAfterWord] != rest[kAfterOther]) {
      return pool.either({skipped, ending_in(shorthand(pool, 'w'), rest[kAfterWord]),
                          ending_in(shorthand(pool, 'W'), rest[kAfterOther])});
    }
    if (!pool.is_nullable(plain) || rest[context] == rest[kAfterWord]) {
      return pool.concat(plain, rest[kAfterWord]);
    }
    return pool.either({skipped, ending_in(kAnyCharacter, rest[kAfterWord])});
  });
}

Rest any_of(Expressions& pool, const Rest& one, const Rest& other) {
  return for_each_context([&](Context at) { return pool.either({one[at], other[at]}); });
}

}  // namespace

RegexPiece::RegexPiece(Expressions& pool, Expr plain) : pool_(&pool), plain_(plain) {}

RegexPiece::RegexPiece(Expressions& pool, Prepender prepend)
    : pool_(&pool), prepend_(std::move(prepend)) {
  pool.hold(2 * sizeof(RegexPiece));
}

RegexPiece RegexPiece::start(Expressions& pool) {
  return {pool, [](const Rest& rest) { return Rest{rest[kAtStart]}; }};
}

RegexPiece RegexPiece::end(Expressions& pool) {
  return {pool, [&pool](const Rest& rest) {
            return for_each_context(
                [&](Context at) { return pool.is_nullable(rest[at]) ? kEmpty : kNothing; });
          }};
}

RegexPiece RegexPiece::word_boundary(Expressions& pool, bool is_wanted) {
  return {pool, [&pool, is_wanted](const Rest& rest) {
            const Expr word = pool.concat(shorthand(pool, 'w'), kAnyText);
            return for_each_context([&](Context at) {
              const bool needs_word = (at == kAfterWord || at == kIdleAfterWord) != is_wanted;
              return pool.both({rest[at], needs_word ? word : pool.complement(word)});
            });
          }};
}

RegexPiece RegexPiece::sequence(Expressions& pool, std::vector<RegexPiece> parts) {
  std::vector<RegexPiece> backwards;
  for (RegexPiece& part : std::views::reverse(parts)) {
    if (part.prepend_ || backwards.empty() || backwards.back().prepend_) {
      backwards.push_back(std::move(part));
    } else {
      backwards.back() = {pool, pool.concat(part.plain_, backwards.back().plain_)};
    }
  }
  if (backwards.size() < 2)
    return backwards.empty() ? RegexPiece(pool, kEmpty) : std::move(backwards[0]);
  return {pool, [backwards = std::move(backwards)](Rest rest) {
            for (const RegexPiece& part : backwards) rest = part.before(rest);
            return rest;
          }};
}

RegexPiece RegexPiece::either(Expressions& pool, std::vector<RegexPiece> parts) {
  std::vector<Expr> plain;
  plain.reserve(parts.size());
  for (const RegexPiece& part : parts) plain.push_back(part.plain_);
  std::erase_if(parts, [](const RegexPiece& part) { return !part.prepend_; });
  parts.emplace_back(pool, pool.either(std::move(plain)));
  if (parts.size() == 1) return std::move(parts[0]);
  return {pool, [&pool, parts = std::move(parts)](const Rest& rest) {
            Rest ways = {};
            for (const RegexPiece& part : parts) ways = any_of(pool, ways, part.before(rest));
            return ways;
          }};
}

RegexPiece RegexPiece::lookahead(bool is_wanted) && {
  Expressions& pool = *pool_;
  const Rest seen = before(everywhere(kAnyText));
  return {pool, [&pool, seen, is_wanted](const Rest& rest) {
            return for_each_context([&](Context at) {
              return pool.both({rest[at], is_wanted ? seen[at] : pool.complement(seen[at])});
            });
          }};
}

RegexPiece RegexPiece::repeated(Bounds bounds) && {
  Expressions& pool = *pool_;
  if (!prepend_) return {pool, pool.repeat(plain_, bounds.least, bounds.most)};
  return {pool, [&pool, bounds, part = std::move(*this)](const Rest& after) {
            Rest rest = after;
            if (bounds.most == kUnbounded) {
              rest = part.endlessly_before(after);
            } else {
              for (Count count = bounds.least; count < bounds.most; ++count) {
                rest = any_of(pool, after, part.before(rest));
              }
            }
            for (Count count = 0; count < bounds.least; ++count) rest = part.before(rest);
            return rest;
          }};
}

Rest RegexPiece::before(const Rest& rest) const {
  pool_->spend(1);
  return prepend_ ? prepend_(rest) : plain_before(*pool_, plain_, rest);
}

/// A turn that takes nothing is left out, as the loop could as well have done without it.
Rest RegexPiece::endlessly_before(const Rest& rest) const {
  const auto bodies = std::make_shared<Rest>();
  Rest again = {};
  for (const Context at : {kAfterWord, kAfterOther}) {
    again[at] =
        pool_->lazy(pool_->is_nullable(rest[at]), 0, [bodies, at] { return (*bodies)[at]; });
  }
  Rest turn = before(again);
  turn[kAfterWord] = turn[kIdleAfterWord];
  turn[kAfterOther] = turn[kIdleAfterOther];
  return *bodies = any_of(*pool_, rest, turn);
}

Expr RegexPiece::whole() const { return before(everywhere(kEmpty))[kAtStart]; }

}  // namespace sailfin::grammar
