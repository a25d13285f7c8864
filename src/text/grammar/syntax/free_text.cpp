#include "text/grammar/syntax/free_text.h"

#include <ranges>
#include <utility>

#include "core/error.h"

namespace sailfin::grammar {
namespace {

Expr any_bytes(Expressions& pool) { return pool.star(pool.range(0, kLastByte)); }

Expr bytes_without(Expressions& pool, Expr part, Expr others) {
  return pool.spelled(pool.without(part, others), Spelling::kBytes);
}

Expr dispatch(Expressions& pool, Expr free, Expr through_body, bool loops) {
  return loops ? pool.concat(pool.star(through_body), free) : pool.either({free, through_body});
}

}  // namespace

Expr markers_of(Expressions& pool, const std::vector<std::string>& texts) {
  std::vector<Expr> markers;
  for (const std::string& text : texts) {
    if (text.empty()) fail("a trigger or an excluded text must not be empty");
    markers.push_back(pool.bytes_of(text));
  }
  return pool.either(std::move(markers));
}

Expr text_without(Expressions& pool, Expr markers) {
  return bytes_without(pool, any_bytes(pool), pool.sequence({kAnyText, markers, kAnyText}));
}

Expr text_through(Expressions& pool, Expr marker, Expr markers) {
  return bytes_without(pool, pool.concat(any_bytes(pool), marker),
                       pool.sequence({kAnyText, markers, kAnyCharacter, kAnyText}));
}

Expr shortest(Expressions& pool, Expr part) {
  return bytes_without(pool, part, pool.sequence({part, kAnyCharacter, kAnyText}));
}

Expr at_most_characters(Expressions& pool, Expr part, Count characters) {
  const Expr limit = pool.spelled(pool.repeat(kAnyCharacter, 0, characters), Spelling::kUtf8);
  return pool.spelled(pool.both({part, limit}), Spelling::kBytes);
}

Expr substrings_of(Expressions& pool, const std::vector<std::string>& chunks) {
  std::vector<Expr> starts = {kEmpty};
  for (const std::string& chunk : std::views::reverse(chunks)) {
    starts.push_back(pool.concat(pool.bytes_of(chunk), pool.optional(starts.back())));
  }
  return pool.either(std::move(starts));
}

Expr dispatch_text(Expressions& pool, const std::vector<Trigger>& triggers, Expr excluded,
                   bool loops) {
  std::vector<Expr> ways = {excluded};
  for (const Trigger& trigger : triggers) ways.push_back(trigger.marker);
  const Expr markers = pool.either(std::exchange(ways, {}));
  for (const auto& [marker, body] : triggers) {
    ways.push_back(pool.concat(text_through(pool, marker, markers), body));
  }
  return dispatch(pool, text_without(pool, markers), pool.either(std::move(ways)), loops);
}

Expr dispatch_tokens(Expressions& pool, const std::vector<Trigger>& triggers, Expr free,
                     bool loops) {
  std::vector<Expr> ways;
  ways.reserve(triggers.size());
  for (const auto& [marker, body] : triggers) ways.push_back(pool.concat(marker, body));
  const Expr run = pool.star(free);
  return dispatch(pool, run, pool.concat(run, pool.either(std::move(ways))), loops);
}

}  // namespace sailfin::grammar
