#include "text/grammar/translation.h"

#include <nlohmann/json.hpp>

#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/free_text.h"
#include "text/grammar/syntax/grammars.h"
#include "text/grammar/syntax/regex.h"
#include "text/reply/channel_splitter.h"

namespace sailfin::grammar {
namespace {

StructuralTag read(Expressions& pool, const Vocabulary& vocabulary, const Constraint& constraint) {
  const std::string& text = constraint.text;
  switch (constraint.kind) {
    case Constraint::Kind::kJsonSchema:
      return {read_schema(pool, parse_json(text, "the schema"), {})};
    case Constraint::Kind::kStructuralTag:
      return read_structural_tag(pool, vocabulary, parse_json(text, "the structural tag"));
    case Constraint::Kind::kRegex:
      return {pool.spelled(regex_match(pool, text), Spelling::kUtf8)};
    case Constraint::Kind::kGrammar:
      return {(is_ebnf(text) ? read_ebnf : read_lark)(pool, vocabulary, text)};
  }
  fail("its kind is unknown");
}

Expr after_text(Expressions& pool, Expr expr, std::string_view text) {
  for (const unsigned char byte : text) expr = pool.derive(expr, byte);
  return expr;
}

Expr after_analysis(Expressions& pool, const Reasoning& reasoning, Expr answer) {
  const Expr analysis = pool.sequence(
      {pool.bytes_of(reasoning.start),
       text_through(pool, pool.bytes_of(harmony::kEnd), markers_of(pool, harmony::boundaries())),
       pool.bytes_of(harmony::kAssistant)});
  return pool.concat(reasoning.start.empty() ? analysis : pool.optional(analysis), answer);
}

Expr after_reasoning(Expressions& pool, const Reasoning& reasoning, Expr answer) {
  if (reasoning.has_channels) return after_analysis(pool, reasoning, answer);
  const Expr end = markers_of(pool, {reasoning.end});
  const Expr markers = pool.either({end, markers_of(pool, reasoning.answer_starts)});
  const Expr after_end = pool.concat(pool.repeat(pool.bytes_of("\n"), 0, 2), answer);
  std::vector<Expr> ways = {pool.concat(text_through(pool, end, markers), after_end)};
  for (const std::string& start : reasoning.answer_starts) {
    ways.push_back(pool.concat(text_through(pool, pool.bytes_of(start), markers),
                               after_text(pool, answer, start)));
  }
  const Expr within = pool.either(std::move(ways));
  if (reasoning.start.empty()) return within;

  // An answer that began like reasoning would be read as such.
  const Expr start = pool.bytes_of(reasoning.start);
  const bool may_look_alike = after_text(pool, answer, reasoning.start) != kNothing;
  const Expr direct =
      pool.without(answer, may_look_alike ? pool.concat(start, kAnyText) : kNothing);
  // A model that does not want to reason may begin with the closing tag alone.
  return pool.either({pool.spelled(direct, Spelling::kBytes), pool.concat(start, within),
                      pool.concat(end, after_end)});
}

}  // namespace

Expr translate(Expressions& pool, const Vocabulary& vocabulary, const Constraint& constraint,
               const std::optional<Reasoning>& reasoning) {
  const auto [answer, tools] = read(pool, vocabulary, constraint);
  pool.settle();
  for (const auto& [name, arguments] : tools) {
    if (!pool.is_live(arguments)) fail("no arguments can match the tool '{:.100}'", name);
  }
  if (!pool.is_nullable(answer) && pool.edges(answer).empty()) fail("no reply can match it");
  return reasoning ? after_reasoning(pool, *reasoning, answer) : answer;
}

}  // namespace sailfin::grammar
