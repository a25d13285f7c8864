#include "text/grammar/syntax/rules.h"

#include <nlohmann/json.hpp>

#include "text/grammar/syntax/free_text.h"

namespace sailfin::grammar {

Expr NamedRules::use(std::string_view name) {
  Rule& rule = rules_[name];
  if (rule.expr == kNothing) rule.expr = pool_.declare_rule();
  return rule.expr;
}

void NamedRules::define(std::string_view name, Expr body) {
  pool_.define(use(name), body);
  if (rules_[name].body) fail("the rule {:.100} is defined twice", name);
  rules_[name].body = body;
}

Expr NamedRules::body_of(std::string_view name) const {
  const auto found = rules_.find(name);
  return found != rules_.end() ? found->second.body.value_or(kNothing) : kNothing;
}

Expr NamedRules::finish(std::string_view root) {
  const Expr start = use(root);
  for (const auto& [name, rule] : rules_) {
    if (!rule.body) fail("the rule {:.100} is not defined", name);
  }
  return start;
}

void RuleOptions::read(std::string_view name, Scanner& in) {
  in.take_any_of(" \t");
  const bool has_value = in.take("=");
  in.take_any_of(" \t");
  if (name == "lazy" && !has_value) {
    is_lazy = true;
  } else if (name == "max_tokens" || name == "max_chars") {
    const std::optional<Count> count = in.take_count();
    if (!has_value || !count) in.refuse("{} needs a count", name);
    (name == "max_tokens" ? max_tokens : max_chars) = count;
  } else if (name == "capture" || name == "stop_capture") {
    // Captures change nothing in the text.
    if (has_value) in.take_json();
  } else {
    in.refuse("the option {:.40} is not supported", name);
  }
}

Expr RuleOptions::applied_to(Expr body, Expressions& pool) const {
  if (is_lazy) body = shortest(pool, body);
  if (max_chars) body = at_most_characters(pool, body, *max_chars);
  return max_tokens ? pool.token_budget(body, *max_tokens) : body;
}

}  // namespace sailfin::grammar
