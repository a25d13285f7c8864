#include "text/grammar/automaton/expressions.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr std::size_t kFirstSlots = 256;
/// About what a closure and its captures take.
constexpr std::size_t kFunctionBytes = 128;

Count saturated(std::uint64_t count) { return std::min<std::uint64_t>(count, kUnbounded); }

std::vector<Symbol> code_points(std::string_view text) {
  std::vector<Symbol> codes;
  while (!text.empty()) {
    const tokenizing::Character character = tokenizing::first_character(text);
    if (character.size == 0) fail("it is not valid UTF-8");
    codes.push_back(character.code);
    text.remove_prefix(character.size);
  }
  return codes;
}

}  // namespace

Expressions::Expressions(Work& work) : work_(&work), table_(kFirstSlots) {
  add({.kind = Kind::kNone});
  add({.kind = Kind::kNoSymbol});
  one_of(SymbolSet::unicode());
  star(kAnyCharacter);
}

void Expressions::hold(std::size_t bytes) {
  if (bytes_ + bytes > work_->most_bytes) {
    throw TooCostly(fmt::format("it takes more than {} MiB; simplify it", work_->most_bytes >> 20));
  }
  bytes_ += bytes;
}

Expr Expressions::range(Symbol first, Symbol last) {
  return intern({.kind = Kind::kRange, .low = first, .high = last});
}

Expr Expressions::one_of(const SymbolSet& symbols) {
  const std::vector<SymbolRange>& ranges = symbols.ranges();
  if (ranges.empty()) return kNothing;
  if (ranges.size() == 1) return range(ranges[0].first, ranges[0].last);
  spend(ranges.size());
  if (const auto found = sets_.find(symbols); found != sets_.end()) return found->second;
  std::vector<Edge> ways;
  ways.reserve(ranges.size());
  for (const auto& [first, last] : ranges) ways.push_back({first, last, kEmpty});
  hold(sizeof(Node) + std::span(ranges).size_bytes());
  const Expr set =
      add({.kind = Kind::kSet, .progress = Progress::kDone, .edges = keep<Edge>(ways)});
  return sets_[symbols] = set;
}

Expr Expressions::bytes_of(std::string_view text) {
  Expr rest = kEmpty;
  for (const unsigned char byte : std::views::reverse(text)) rest = concat(range(byte, byte), rest);
  return rest;
}

Expr Expressions::characters_of(std::string_view text) {
  const std::vector<Symbol> codes = code_points(text);
  Expr rest = kEmpty;
  for (const Symbol code : std::views::reverse(codes)) rest = concat(range(code, code), rest);
  return rest;
}

bool Expressions::matches(Expr text, std::string_view characters) {
  for (const Symbol code : code_points(characters)) text = derive(text, code);
  return is_nullable(text);
}

Expr Expressions::concat(Expr first, Expr second) {
  if (first == kNothing || second == kNothing) return kNothing;
  if (first == kEmpty) return second;
  if (second == kEmpty || (first == kAnyText && second == kAnyText)) return first;
  return intern({.kind = Kind::kConcat, .left = first, .right = second});
}

Expr Expressions::sequence(const std::vector<Expr>& parts) {
  Expr rest = kEmpty;
  for (const Expr part : std::views::reverse(parts)) rest = concat(part, rest);
  return rest;
}

Expr Expressions::either(std::vector<Expr> parts) {
  std::erase(parts, kNothing);
  if (parts.size() < 2) return parts.empty() ? kNothing : parts[0];
  flatten(Kind::kEither, parts);
  if (std::ranges::binary_search(parts, kAnyText)) return kAnyText;
  return parts.size() == 1 ? parts[0] : intern({.kind = Kind::kEither, .parts = parts});
}

Expr Expressions::repeat(Expr part, Count least, Count most) {
  if (least > most) return kNothing;
  if (is_nullable(part)) least = 0;
  if (most == 0 || part == kEmpty) return kEmpty;
  if (part == kNothing) return least == 0 ? kEmpty : kNothing;
  const Node& inner = node(part);
  const bool is_star = inner.kind == Kind::kRepeat && inner.low == 0 && inner.high == kUnbounded;
  if (is_star || (least == 1 && most == 1)) return part;
  return intern({.kind = Kind::kRepeat, .left = part, .low = least, .high = most});
}

Expr Expressions::both(std::vector<Expr> parts) {
  flatten(Kind::kBoth, parts);
  // Those that only bound the length become one, which is dropped where the others imply it.
  Count least = 0;
  Count most = kUnbounded;
  std::erase_if(parts, [&](Expr part) {
    const Node& bound = node(part);
    const bool is_count = bound.kind == Kind::kRepeat && bound.left == kAnyCharacter;
    if (!is_count && part != kAnyCharacter) return false;
    least = std::max(least, bound.min_length);
    most = std::min(most, bound.max_length);
    return true;
  });
  Count min_length = 0;
  Count max_length = kUnbounded;
  for (const Expr part : parts) {
    const Node& inner = node(part);
    const bool is_opposed =
        inner.kind == Kind::kComplement && std::ranges::binary_search(parts, inner.left);
    if (part == kNothing || is_opposed) return kNothing;
    min_length = std::max(min_length, inner.min_length);
    max_length = std::min(max_length, inner.max_length);
  }
  if (std::max(least, min_length) > std::min(most, max_length)) return kNothing;
  const Expr length =
      repeat(kAnyCharacter, least > min_length ? least : 0, most < max_length ? most : kUnbounded);
  if (parts.empty()) return length;
  if (length != kAnyText) parts.insert(std::ranges::lower_bound(parts, length), length);
  return parts.size() == 1 ? parts[0] : intern({.kind = Kind::kBoth, .parts = parts});
}

Expr Expressions::complement(Expr part) {
  if (part == kNothing) return kAnyText;
  if (part == kAnyText) return kNothing;
  const Node& inner = node(part);
  if (inner.kind == Kind::kComplement) return inner.left;
  if (inner.kind == Kind::kRepeat && inner.left == kAnyCharacter) {
    // Lengths are compared without a search.
    const Expr shorter = inner.low > 0 ? repeat(kAnyCharacter, 0, inner.low - 1) : kNothing;
    const bool has_end = inner.high != kUnbounded;
    return either(
        {shorter, has_end ? repeat(kAnyCharacter, inner.high + 1, kUnbounded) : kNothing});
  }
  return intern({.kind = Kind::kComplement, .left = part});
}

Expr Expressions::lazy(bool is_nullable, Count min_length, std::function<Expr()> body) {
  hold(kFunctionBytes);
  bodies_.push_back(std::move(body));
  return add({.kind = Kind::kLazy,
              .low = static_cast<Count>(bodies_.size() - 1),
              .is_nullable = is_nullable,
              .min_length = min_length});
}

Expr Expressions::spelled(Expr text, Spelling spelling) {
  const Node& inner = node(text);
  if (text == kEmpty || (spelling == Spelling::kBytes && !inner.needs_search)) return text;
  if ((is_settled_ || !inner.has_rule) && !is_live(text)) return kNothing;
  return intern({.kind = Kind::kSpelled, .left = text, .low = static_cast<Count>(spelling)});
}

Expr Expressions::declare_rule() { return add({.kind = Kind::kRule}); }

void Expressions::settle() {
  // A node's parts are older than it, but for a rule's body. So each sweep gets one rule further.
  std::vector<Node*> unsure;
  for (Node& each : nodes_) {
    if (each.has_rule) unsure.push_back(&each);
  }
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    spend(unsure.size() / 4);
    for (Node* each : unsure) {
      const std::pair before(each->is_nullable, each->is_productive);
      describe(*each);
      has_changed |= before != std::pair(each->is_nullable, each->is_productive);
    }
  }
  is_settled_ = true;
}

Expr Expressions::pause(Resumer resumer) {
  hold(kFunctionBytes);
  resumers_.push_back(std::move(resumer));
  return add({.kind = Kind::kPause, .low = static_cast<Count>(resumers_.size() - 1)});
}

Expr Expressions::token_budget(Expr part, Count tokens) {
  return intern({.kind = Kind::kBudget, .left = part, .low = tokens});
}

std::size_t Expressions::hash_of(const Node& node) {
  auto hash = static_cast<std::uint64_t>(node.kind);
  const auto mix = [&hash](auto value) {
    hash = (hash ^ static_cast<std::uint64_t>(value)) * 0x9E37'79B9'7F4A'7C15;
    hash ^= hash >> 32;
  };
  mix(node.left);
  mix(node.right);
  mix(std::uint64_t{node.low} << 32 | node.high);
  std::ranges::for_each(node.parts, mix);
  return hash;
}

Expr& Expressions::slot_of(const Node& wanted) {
  for (std::size_t place = hash_of(wanted);; ++place) {
    Expr& slot = table_[place & (table_.size() - 1)];
    if (slot == kNothing) return slot;
    const Node& held = node(slot);
    if (held.kind == wanted.kind && held.left == wanted.left && held.right == wanted.right &&
        held.low == wanted.low && held.high == wanted.high &&
        std::ranges::equal(held.parts, wanted.parts)) {
      return slot;
    }
  }
}

Expr Expressions::intern(Node wanted) {
  spend(1 + wanted.parts.size() / 4);
  if (2 * nodes_.size() >= table_.size()) {
    hold(std::span(table_).size_bytes());
    const std::vector<Expr> old = std::exchange(table_, std::vector<Expr>(2 * table_.size()));
    for (const Expr held : old) {
      if (held != kNothing) slot_of(node(held)) = held;
    }
  }
  Expr& slot = slot_of(wanted);
  if (slot != kNothing) return slot;
  wanted.parts = keep(wanted.parts);
  return slot = add(wanted);
}

Expr Expressions::add(Node added) {
  hold(sizeof(Node));
  describe(added);
  nodes_.push_back(added);
  return static_cast<Expr>(nodes_.size() - 1);
}

void Expressions::describe(Node& described) const {
  Node& it = described;
  if (it.kind == Kind::kNone) return;
  const Node& left = node(it.left);
  const Node& right = node(it.right);
  it.is_productive = true;
  it.needs_search = left.needs_search || right.needs_search;
  it.has_rule = left.has_rule || right.has_rule;
  it.is_regular = left.is_regular && right.is_regular;
  it.is_paused = left.is_paused;
  it.counts_tokens = left.counts_tokens;
  switch (it.kind) {
    case Kind::kNone:
    case Kind::kNoSymbol:
      it.is_nullable = true;
      it.max_length = 0;
      break;
    case Kind::kRange:
    case Kind::kSet:
      it.min_length = it.max_length = 1;
      break;
    case Kind::kConcat:
      it.is_nullable = left.is_nullable && right.is_nullable;
      it.is_productive = left.is_productive && right.is_productive;
      it.min_length = saturated(std::uint64_t{left.min_length} + right.min_length);
      it.max_length = saturated(std::uint64_t{left.max_length} + right.max_length);
      break;
    case Kind::kEither:
    case Kind::kBoth: {
      const bool needs_all = it.kind == Kind::kBoth;
      const auto pick = [](bool larger, auto one, auto other) {
        return larger ? std::max(one, other) : std::min(one, other);
      };
      it.is_nullable = it.is_productive = it.needs_search = needs_all;
      it.min_length = needs_all ? 0 : kUnbounded;
      it.max_length = needs_all ? kUnbounded : 0;
      for (const Expr expr : it.parts) {
        const Node& part = node(expr);
        it.is_nullable = pick(!needs_all, it.is_nullable, part.is_nullable);
        it.is_productive = pick(!needs_all, it.is_productive, part.is_productive);
        it.min_length = pick(needs_all, it.min_length, part.min_length);
        it.max_length = pick(!needs_all, it.max_length, part.max_length);
        it.needs_search |= part.needs_search;
        it.has_rule |= part.has_rule;
        it.is_regular &= part.is_regular;
        it.is_paused |= part.is_paused;
        it.counts_tokens |= part.counts_tokens;
      }
      break;
    }
    case Kind::kComplement:
      it.is_nullable = !left.is_nullable;
      it.needs_search = true;
      break;
    case Kind::kRepeat:
      it.is_nullable = it.low == 0 || left.is_nullable;
      it.is_productive = it.low == 0 || left.is_productive;
      it.min_length = saturated(std::uint64_t{left.min_length} * it.low);
      it.max_length = saturated(std::uint64_t{left.max_length} * it.high);
      break;
    case Kind::kBudget:
      it.counts_tokens |= it.high != 0;
      [[fallthrough]];
    case Kind::kSpelled:
    case Kind::kRule:
      it.is_nullable = left.is_nullable;
      it.is_productive = left.is_productive;
      it.needs_search = it.is_regular = false;
      it.has_rule |= it.kind == Kind::kRule;
      // Others have counted on a rule's bounds before it had a body.
      if (it.kind != Kind::kRule) it.min_length = left.min_length;
      break;
    case Kind::kLazy:
      it.needs_search = true;
      break;
    case Kind::kPause:
      it.is_paused = true;
      break;
  }
}

void Expressions::flatten(Kind kind, std::vector<Expr>& parts) {
  for (std::size_t index = 0, count = parts.size(); index < count; ++index) {
    const Node& part = node(parts[index]);
    if (part.kind != kind) continue;
    spend(part.parts.size() / 4);
    parts[index] = part.parts.front();
    parts.insert(parts.end(), part.parts.begin() + 1, part.parts.end());
  }
  std::ranges::sort(parts);
  parts.erase(std::ranges::unique(parts).begin(), parts.end());
}

}  // namespace sailfin::grammar
