#pragma once

#include <array>
#include <functional>
#include <vector>

#include "text/grammar/automaton/expressions.h"
#include "text/grammar/syntax/scanner.h"

namespace sailfin::grammar {

/// A part of a regular expression. An assertion such as `$` or `(?=a)` is no expression of its own:
/// it narrows down what follows it. So a piece that holds one is a function of what follows.
class RegexPiece {
 public:
  /// What must follow, for each thing that can have come before: nothing, a character of a word,
  /// or another one. The last two are there twice, for a turn of a loop that has taken nothing yet.
  using Rest = std::array<Expr, 5>;

  RegexPiece(Expressions& pool, Expr plain);

  static RegexPiece start(Expressions& pool);
  static RegexPiece end(Expressions& pool);
  static RegexPiece word_boundary(Expressions& pool, bool is_wanted);
  static RegexPiece sequence(Expressions& pool, std::vector<RegexPiece> parts);
  static RegexPiece either(Expressions& pool, std::vector<RegexPiece> parts);
  RegexPiece lookahead(bool is_wanted) &&;
  RegexPiece repeated(Bounds bounds) &&;

  /// The texts that it matches from their start to their end.
  Expr whole() const;

 private:
  using Prepender = std::function<Rest(const Rest&)>;

  RegexPiece(Expressions& pool, Prepender prepend);
  Rest before(const Rest& rest) const;
  Rest endlessly_before(const Rest& rest) const;

  Expressions* pool_;
  /// One of these two is used.
  Expr plain_ = kNothing;
  Prepender prepend_;
};

}  // namespace sailfin::grammar
