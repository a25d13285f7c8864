// The derivatives of an expression by all symbols at once, as edges over ranges of symbols.

#include <algorithm>
#include <queue>
#include <ranges>
#include <tuple>
#include <utility>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {
namespace {

/// While a rule's edges are being found, a use of it at its own start is an edge over this symbol
/// plus its number. R = R a | b then becomes R = b a*.
constexpr Symbol kFirstRule = Symbol{1} << 30;
constexpr std::size_t kMostSearchedStates = 50'000;

Symbol symbol_of(Expr rule) { return kFirstRule + static_cast<Symbol>(rule); }

Count one_less(Count count) { return count == 0 || count == kUnbounded ? count : count - 1; }

void append(std::vector<Edge>& edges, Edge edge) {
  if (edge.target == kNothing) return;
  const bool continues = !edges.empty() && edges.back().target == edge.target &&
                         edges.back().last + 1 == edge.first && edge.first < kFirstRule;
  if (continues) {
    edges.back().last = edge.last;
  } else {
    edges.push_back(edge);
  }
}

}  // namespace

std::span<const Edge> Expressions::edges(Expr expr) {
  Node& from = node(expr);
  if (from.progress == Progress::kUnderWay) {
    const Edge use = {symbol_of(expr), symbol_of(expr), kEmpty};
    return keep<Edge>({&use, 1});
  }
  if (from.progress == Progress::kNotBegun) {
    const Nesting nesting;
    if (from.is_productive) from.edges = keep<Edge>(find_edges(expr));
    from.progress = Progress::kDone;
  }
  if (!from.edges.empty() && from.edges.back().first >= kFirstRule) expand_finished_rules(expr);
  return from.edges;
}

Expr Expressions::derive(Expr expr, Symbol symbol) {
  const std::span<const Edge> ways = edges(expr);
  const auto way = std::ranges::lower_bound(ways, symbol, {}, &Edge::last);
  return way != ways.end() && way->first <= symbol ? way->target : kNothing;
}

std::vector<Edge> Expressions::find_edges(Expr expr) {
  const Node& from = node(expr);
  std::vector<Edge> found;
  switch (from.kind) {
    case Kind::kRange:
      return {{from.low, from.high, kEmpty}};
    case Kind::kConcat:
      return edges_of_concat(expr);
    case Kind::kEither:
      for (const Expr part : from.parts) add_edges(part, kEmpty, found);
      return merge(std::move(found));
    case Kind::kBoth:
      return edges_of_both(from.parts);
    case Kind::kComplement:
      return edges_of_complement(from.left);
    case Kind::kRepeat:
      add_edges(from.left, repeat(from.left, one_less(from.low), one_less(from.high)), found);
      return found;
    case Kind::kSpelled:
      return edges_of_spelled(from.left, static_cast<Spelling>(from.low));
    case Kind::kRule:
      return edges_of_rule(expr);
    case Kind::kLazy:
      add_edges(bodies_[from.low](), kEmpty, found);
      return found;
    case Kind::kBudget:
      if (from.low == 0 && from.is_nullable) return {};
      add_edges(from.left, kEmpty, found);
      for (Edge& edge : found) {
        edge.target =
            intern({.kind = Kind::kBudget, .left = edge.target, .low = from.low, .high = 1});
      }
      return found;
    default:
      return {};
  }
}

std::vector<Edge> Expressions::edges_of_concat(Expr expr) {
  std::vector<Edge> found;
  while (node(expr).kind == Kind::kConcat && node(expr).progress != Progress::kDone) {
    const auto [head, tail] = split(expr);
    expr = tail;
    add_edges(head, expr, found);
    if (!is_nullable(head)) return merge(std::move(found));
  }
  add_edges(expr, kEmpty, found);
  return merge(std::move(found));
}

std::vector<Edge> Expressions::edges_of_both(std::span<const Expr> parts) {
  std::vector<Edge> common = {{0, kFirstRule, kAnyText}};
  for (const Expr part : parts) {
    const std::span<const Edge> others = edges(part);
    if (!others.empty() && others.back().first >= kFirstRule) {
      throw Error("a rule with lazy or max_chars begins with itself");
    }
    spend(common.size() + others.size());
    auto other = others.begin();
    for (const Edge& edge : std::exchange(common, {})) {
      while (other != others.end() && other->last < edge.first) ++other;
      for (auto overlap = other; overlap != others.end() && overlap->first <= edge.last;
           ++overlap) {
        append(common,
               {std::max(edge.first, overlap->first), std::min(edge.last, overlap->last),
                part == parts.front() ? overlap->target : both({edge.target, overlap->target})});
      }
    }
  }
  return common;
}

std::vector<Edge> Expressions::edges_of_complement(Expr part) {
  const std::span<const Edge> inner = edges(part);
  spend(inner.size());
  std::vector<Edge> found;
  for (SymbolRange rest : SymbolSet::unicode().ranges()) {
    for (const Edge& edge : inner) {
      if (edge.last < rest.first || edge.first > rest.last) continue;
      if (edge.first > rest.first) append(found, {rest.first, edge.first - 1, kAnyText});
      append(found, {std::max(edge.first, rest.first), std::min(edge.last, rest.last),
                     complement(edge.target)});
      rest.first = edge.last + 1;
    }
    if (rest.first <= rest.last) append(found, {rest.first, rest.last, kAnyText});
  }
  return found;
}

std::vector<Edge> Expressions::edges_of_spelled(Expr text, Spelling spelling) {
  std::vector<Edge> found;
  if (spelling == Spelling::kBytes) {
    for (const Edge& edge : edges(text)) {
      append(found, {edge.first, edge.last, spelled(edge.target, spelling)});
    }
    return found;
  }
  std::map<Expr, std::vector<SymbolRange>> ways;
  for (const Edge& edge : edges(text)) ways[edge.target].push_back({edge.first, edge.last});
  for (auto& [target, ranges] : ways) {
    const Expr rest = spelled(target, spelling);
    if (rest != kNothing) add_edges(spell(SymbolSet(std::move(ranges)), spelling), rest, found);
  }
  return merge(std::move(found));
}

std::vector<Edge> Expressions::edges_of_rule(Expr rule) {
  Node& from = node(rule);
  from.progress = Progress::kUnderWay;
  std::vector<Edge> found;
  try {
    add_edges(from.left, kEmpty, found);
  } catch (...) {
    from.progress = Progress::kNotBegun;
    throw;
  }
  from.progress = Progress::kNotBegun;
  const auto use = std::ranges::find(found, symbol_of(rule), &Edge::first);
  if (use == found.end()) return found;
  const Expr again = star(use->target);
  found.erase(use);
  for (Edge& edge : found) edge.target = followed_by(edge.target, again);
  return found;
}

/// The edges of `expr` were found while rules that it begins with were still under way.
void Expressions::expand_finished_rules(Expr expr) {
  const auto rule_of = [](const Edge& edge) { return static_cast<Expr>(edge.first - kFirstRule); };
  const auto is_finished = [&](const Edge& edge) {
    return edge.first >= kFirstRule && node(rule_of(edge)).progress != Progress::kUnderWay;
  };
  const std::span<const Edge> old = node(expr).edges;
  if (std::ranges::none_of(old, is_finished)) return;
  const Nesting nesting;
  std::vector<Edge> found;
  for (const Edge& edge : old) {
    if (is_finished(edge)) {
      add_edges(rule_of(edge), edge.target, found);
    } else {
      found.push_back(edge);
    }
  }
  node(expr).edges = keep<Edge>(merge(std::move(found)));
}

void Expressions::add_edges(Expr from, Expr rest, std::vector<Edge>& to) {
  const std::span<const Edge> ways = edges(from);
  spend(1 + ways.size() / 4);
  // Most neighbours lead to the same place.
  Expr target = kNothing;
  Expr longer = kNothing;
  for (const Edge& way : ways) {
    if (std::exchange(target, way.target) != way.target) longer = followed_by(target, rest);
    to.push_back({way.first, way.last, longer});
  }
}

std::vector<Edge> Expressions::merge(std::vector<Edge> overlapping) {
  std::ranges::sort(overlapping, {}, &Edge::first);
  std::vector<Edge> merged;
  std::vector<Edge> open;
  // A class of Unicode has hundreds of ranges, which all lead to the same.
  std::map<std::vector<Expr>, Expr> joined;
  auto next = overlapping.begin();
  for (Symbol first = 0; next != overlapping.end() || !open.empty();) {
    if (open.empty()) first = next->first;
    while (next != overlapping.end() && next->first == first) open.push_back(*next++);
    Symbol last = std::ranges::min_element(open, {}, &Edge::last)->last;
    if (next != overlapping.end()) last = std::min(last, next->first - 1);
    if (open.size() == 1) {
      append(merged, {first, last, open.front().target});
    } else {
      std::vector<Expr> targets(open.size());
      std::ranges::transform(open, targets.begin(), &Edge::target);
      spend(targets.size());
      std::ranges::sort(targets);
      const auto [entry, is_new] = joined.try_emplace(std::move(targets));
      if (is_new) entry->second = join(entry->first);
      append(merged, {first, last, entry->second});
    }
    std::erase_if(open, [last](const Edge& edge) { return edge.last == last; });
    first = last + 1;
  }
  return merged;
}

bool Expressions::is_live(Expr expr) {
  const Node& asked = node(expr);
  if (!asked.is_productive || asked.life == Life::kDead) return false;
  // What comes after a pause is not known yet.
  const bool is_plain = !asked.needs_search || asked.is_nullable || asked.is_paused;
  return is_plain || asked.life == Life::kLive || search(expr);
}

/// Goes first where an end may be nearest.
bool Expressions::search(Expr start) {
  struct Lead {
    Count distance;
    std::size_t order;
    Expr expr;

    bool operator<(const Lead& other) const {
      return std::tie(other.distance, order) < std::tie(distance, other.order);
    }
  };
  std::unordered_map<Expr, Expr> parents = {{start, kNothing}};
  std::priority_queue<Lead> leads;
  leads.push({0, 0, start});
  while (!leads.empty()) {
    if (parents.size() > kMostSearchedStates) {
      throw TooCostly(
          "it takes too long to find text that meets pattern, format, multipleOf or a lookahead "
          "together with the rules beside it; simplify them");
    }
    Expr current = leads.top().expr;
    leads.pop();
    const std::span<const Edge> ways = edges(current);
    spend(1 + ways.size() / 4);
    for (const Edge& way : std::views::reverse(ways)) {
      const Node& next = node(way.target);
      if (next.life == Life::kDead) continue;
      if (!next.needs_search || next.is_nullable || next.is_paused || next.life == Life::kLive) {
        for (; current != kNothing; current = parents[current]) node(current).life = Life::kLive;
        return true;
      }
      if (parents.try_emplace(way.target, current).second) {
        leads.push({next.min_length, parents.size(), way.target});
      }
    }
  }
  for (const auto& [dead, parent] : parents) node(dead).life = Life::kDead;
  return false;
}

Expr Expressions::resume(Expr expr, std::string_view reply) {
  return rewrite(expr, &Node::is_paused, [&](Expr part) {
    return node(part).kind == Kind::kPause ? resumers_[node(part).low](reply) : part;
  });
}

Expr Expressions::end_token(Expr expr) {
  return rewrite(expr, &Node::counts_tokens, [&](Expr part) {
    const Node& budget = node(part);
    if (budget.kind != Kind::kBudget) return part;
    return intern(
        {.kind = Kind::kBudget, .left = budget.left, .low = one_less(budget.low), .high = 1});
  });
}

/// Passes each node with that mark through `change`, from the inside out.
Expr Expressions::rewrite(Expr expr, bool Node::* mark, const std::function<Expr(Expr)>& change) {
  const Node& old = node(expr);
  if (!(old.*mark)) return expr;
  const Nesting nesting;
  const Expr left = rewrite(old.left, mark, change);
  std::vector<Expr> parts;
  for (const Expr part : old.parts) parts.push_back(rewrite(part, mark, change));
  switch (old.kind) {
    case Kind::kConcat:
      return followed_by(left, old.right);
    case Kind::kEither:
      return either(std::move(parts));
    case Kind::kBoth:
      return both(std::move(parts));
    case Kind::kComplement:
      return complement(left);
    case Kind::kSpelled:
      return spelled(left, static_cast<Spelling>(old.low));
    case Kind::kBudget:
      if (left == kNothing) return kNothing;
      return change(intern({.kind = old.kind, .left = left, .low = old.low, .high = old.high}));
    default:
      return change(expr);
  }
}

}  // namespace sailfin::grammar
