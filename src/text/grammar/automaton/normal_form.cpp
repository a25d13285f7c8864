// The form that derivatives are kept in, so that few states stand for the same thing.
//
// A regular one is a set of flat sequences, as the states of a nondeterministic automaton are. One
// with rules is a stack, or several that share their tops: as a set, the ways to read an ambiguous
// grammar could double with each symbol.

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {
namespace {

/// How far into a sequence a counted repeat is looked for, and how many of those.
constexpr std::size_t kMostParts = 8;
constexpr int kMostCounted = 2;
/// How deep stacks are shared at once. The rest follows as it comes to the top.
constexpr int kSharedDepth = 4;

/// A sequence, around a repeat with counts.
struct Counted {
  std::vector<Expr> before;
  Expr part;
  Expr after;
  Count least;
  Count most;

  auto operator<=>(const Counted&) const = default;
};

}  // namespace

Expr Expressions::followed_by(Expr target, Expr rest) {
  if (rest == kEmpty) return target;
  if (!node(target).is_regular || !node(rest).is_regular) {
    const auto [head, tail] = split(target);
    return concat(head, concat(tail, rest));
  }
  const auto chained = [this, rest](Expr way) {
    Expr chain = rest;
    for (std::vector<Expr> pending = {way}; !pending.empty();) {
      const Expr last = pending.back();
      pending.pop_back();
      if (node(last).kind == Kind::kConcat) {
        pending.insert(pending.end(), {node(last).left, node(last).right});
      } else {
        chain = concat(last, chain);
      }
    }
    return chain;
  };
  if (node(target).kind != Kind::kEither) return chained(target);
  std::vector<Expr> ways(node(target).parts.size());
  std::ranges::transform(node(target).parts, ways.begin(), chained);
  return either(std::move(ways));
}

std::pair<Expr, Expr> Expressions::split(Expr sequence) {
  Expr tail = kEmpty;
  for (; node(sequence).kind == Kind::kConcat; sequence = node(sequence).left) {
    tail = concat(node(sequence).right, tail);
  }
  return {sequence, tail};
}

Expr Expressions::join(std::vector<Expr> targets, int depth) {
  flatten(Kind::kEither, targets);
  if (targets.size() == 1 || depth == kSharedDepth) return either(std::move(targets));
  for (int skipped = 0; skipped < kMostCounted; ++skipped) merge_counts(targets, skipped);
  if (std::ranges::all_of(targets, [this](Expr way) { return node(way).is_regular; })) {
    return either(std::move(targets));
  }
  std::map<Expr, std::vector<Expr>> tails;
  for (const Expr way : std::exchange(targets, {})) {
    const auto [head, tail] = split(way);
    tails[head].push_back(tail);
  }
  for (auto& [head, rests] : tails) targets.push_back(concat(head, join(rests, depth + 1)));
  return either(std::move(targets));
}

/// Sequences that differ only in the counts of one repeat become one, if those make up a range.
void Expressions::merge_counts(std::vector<Expr>& ways, int skipped) {
  std::vector<Counted> counted;
  std::erase_if(ways, [&](Expr rest) {
    std::vector<Expr> before;
    for (int seen = 0; rest != kEmpty && before.size() < kMostParts;) {
      spend(1);
      const auto [head, tail] = split(rest);
      const Node& part = node(head);
      const bool counts = part.low > 1 || (part.high > 1 && part.high != kUnbounded);
      if (part.kind == Kind::kRepeat && counts && seen++ == skipped) {
        counted.push_back({std::move(before), part.left, tail, part.low, part.high});
        return true;
      }
      before.push_back(head);
      rest = tail;
    }
    return false;
  });

  std::ranges::sort(counted);
  for (auto next = counted.begin(); next != counted.end();) {
    Counted& first = *next;
    for (++next; next != counted.end(); ++next) {
      const bool is_alike = std::tie(first.before, first.part, first.after) ==
                            std::tie(next->before, next->part, next->after);
      if (!is_alike || next->least > std::uint64_t{first.most} + 1) break;
      first.most = std::max(first.most, next->most);
    }
    first.before.insert(first.before.end(),
                        {repeat(first.part, first.least, first.most), first.after});
    ways.push_back(sequence(first.before));
  }
}

}  // namespace sailfin::grammar
