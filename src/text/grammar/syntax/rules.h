#pragma once

// What EBNF and Lark share: named rules, and their options.

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/automaton/expressions.h"
#include "text/grammar/syntax/scanner.h"

namespace sailfin::grammar {

/// The names of one grammar. They point into its source.
class NamedRules {
 public:
  explicit NamedRules(Expressions& pool) : pool_(pool) {}

  Expr use(std::string_view name);
  /// Throws Error the second time.
  void define(std::string_view name, Expr body);
  /// kNothing until it is defined.
  Expr body_of(std::string_view name) const;
  /// Throws Error if it, or a rule that was used, has no definition.
  Expr finish(std::string_view root);

 private:
  struct Rule {
    Expr expr = kNothing;
    std::optional<Expr> body;
  };

  Expressions& pool_;
  std::map<std::string_view, Rule> rules_;
};

/// What stands in brackets after a rule's name.
struct RuleOptions {
  bool is_lazy = false;
  std::optional<Count> max_tokens;
  std::optional<Count> max_chars;

  /// Reads the option whose name has just been taken.
  void read(std::string_view name, Scanner& in);
  Expr applied_to(Expr body, Expressions& pool) const;
};

}  // namespace sailfin::grammar
