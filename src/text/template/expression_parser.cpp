#include "text/template/expression_parser.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/template/builtins.h"

namespace sailfin::jinja {
namespace {

// Destroying the tree recurses.
constexpr int kMaxHeight = 400;

struct OperatorSpelling {
  std::string_view spelling;
  Operator op;
  /// A higher level binds tighter.
  std::size_t level;
};

constexpr std::size_t kComparisonLevel = 0;
constexpr std::size_t kTightestLevel = 4;
constexpr auto kOperators = std::to_array<OperatorSpelling>({
    {"==", Operator::kEqual, kComparisonLevel},
    {"!=", Operator::kNotEqual, kComparisonLevel},
    {"<", Operator::kLess, kComparisonLevel},
    {"<=", Operator::kLessOrEqual, kComparisonLevel},
    {">", Operator::kGreater, kComparisonLevel},
    {">=", Operator::kGreaterOrEqual, kComparisonLevel},
    {"in", Operator::kIn, kComparisonLevel},
    {"not", Operator::kNotIn, kComparisonLevel},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightestLevel},
});

std::optional<Operator> accept_operator(TokenStream& tokens, std::size_t level) {
  for (const OperatorSpelling& candidate : kOperators) {
    if (candidate.level != level || !tokens.accept(candidate.spelling)) continue;
    if (candidate.op == Operator::kNotIn) tokens.expect("in");
    return candidate.op;
  }
  return std::nullopt;
}

/// Whether a test's one argument follows without parentheses, as in `is divisibleby 3`.
bool starts_bare_argument(const TokenStream& tokens) {
  if (tokens.peek().type == Token::Type::kName) {
    return !tokens.at("else") && !tokens.at("or") && !tokens.at("and");
  }
  return tokens.peek().type == Token::Type::kLiteral || tokens.at("[") || tokens.at("{");
}

Expression constant(Value value) { return {.value = std::move(value)}; }

}  // namespace

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  if (operand.height == kMaxHeight) {
    tokens_.fail_here(fmt::format("an expression nests deeper than {} levels", kMaxHeight));
  }
  parent.height = std::max(parent.height, operand.height + 1);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::wrap(Type type, Expression operand, Value name) const {
  Expression parent{.type = type, .value = std::move(name)};
  if (type == Type::kFilter) parent.builtin = find_filter(parent.value.as_string());
  if (type == Type::kTest) parent.builtin = find_test(parent.value.as_string());
  attach(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::tuple() { return tuple_of(&ExpressionParser::expression); }

Expression ExpressionParser::tuple_without_if() { return tuple_of(&ExpressionParser::disjunction); }

Expression ExpressionParser::target() { return tuple_of(&ExpressionParser::single_target); }

Expression ExpressionParser::tuple_of(Rule item) {
  Expression first = (this->*item)();
  if (!tokens_.at(",")) return first;
  Expression result = wrap(Type::kTuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at("}}") && !tokens_.at("%}")) {
    attach(result, (this->*item)());
  }
  return result;
}

Expression ExpressionParser::single_target() {
  const TokenStream::Level level(tokens_);
  if (tokens_.accept("(")) {
    Expression inner = target();
    tokens_.expect(")");
    return inner;
  }
  Expression variable{.type = Type::kVariable, .value = tokens_.expect_name()};
  if (!tokens_.accept(".")) return variable;
  return wrap(Type::kAttribute, std::move(variable), tokens_.expect_name());
}

Expression ExpressionParser::expression() {
  const TokenStream::Level level(tokens_);
  Expression result = disjunction();
  while (tokens_.accept("if")) {
    Expression choice = wrap(Type::kConditional, disjunction());
    attach(choice, std::move(result));
    attach(choice,
           tokens_.accept("else") ? expression() : constant(Value::undefined(Value("else"))));
    result = std::move(choice);
  }
  return result;
}

Expression ExpressionParser::logic_chain(Type type, std::string_view keyword, Rule operand) {
  Expression first = (this->*operand)();
  if (!tokens_.at(keyword)) return first;
  Expression chain = wrap(type, std::move(first));
  while (tokens_.accept(keyword)) attach(chain, (this->*operand)());
  return chain;
}

Expression ExpressionParser::disjunction() {
  return logic_chain(Type::kOr, "or", &ExpressionParser::conjunction);
}

Expression ExpressionParser::conjunction() {
  return logic_chain(Type::kAnd, "and", &ExpressionParser::negation);
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return operator_chain(kComparisonLevel);
  const TokenStream::Level level(tokens_);
  return wrap(Type::kNot, negation());
}

Expression ExpressionParser::operator_chain(std::size_t level) {
  if (level > kTightestLevel) return filtered();
  Expression first = operator_chain(level + 1);
  std::optional<Operator> op = accept_operator(tokens_, level);
  if (!op) return first;
  const Type type = level == kComparisonLevel ? Type::kComparison : Type::kArithmetic;
  Expression chain = wrap(type, std::move(first));
  for (; op; op = accept_operator(tokens_, level)) {
    chain.operators.push_back(*op);
    attach(chain, operator_chain(level + 1));
  }
  return chain;
}

Expression ExpressionParser::filtered() {
  Expression result = signed_primary();
  while (true) {
    if (tokens_.accept("|")) {
      result = filter(std::move(result));
    } else if (tokens_.accept("is")) {
      result = test(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::filter(Expression subject) {
  return with_arguments(wrap(Type::kFilter, std::move(subject), tokens_.expect_name()));
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = tokens_.accept("not");
  Expression result = wrap(Type::kTest, std::move(subject), tokens_.expect_name());
  if (starts_bare_argument(tokens_)) {
    attach(result, postfixes(primary()));
  } else {
    result = with_arguments(std::move(result));
  }
  if (is_negated) return wrap(Type::kNot, std::move(result));
  return result;
}

Expression ExpressionParser::signed_primary() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfixes(primary());
  const TokenStream::Level level(tokens_);
  const bool is_minus = tokens_.next().spelling == "-";
  Expression negated = wrap(Type::kNegate, signed_primary());
  if (is_minus) return negated;
  return wrap(Type::kNegate, std::move(negated));
}

Expression ExpressionParser::postfixes(Expression owner) {
  while (true) {
    if (tokens_.accept(".")) {
      owner = attribute(std::move(owner));
    } else if (tokens_.accept("[")) {
      owner = subscript(std::move(owner));
    } else if (tokens_.at("(")) {
      owner = with_arguments(wrap(Type::kCall, std::move(owner)));
    } else {
      return owner;
    }
  }
}

Expression ExpressionParser::attribute(Expression owner) {
  const bool is_index = tokens_.peek().value.is(Kind::kInteger);
  Value key = is_index ? tokens_.next().value : tokens_.expect_name();
  return wrap(Type::kAttribute, std::move(owner), std::move(key));
}

Expression ExpressionParser::subscript(Expression owner) {
  const auto bound = [this] {
    return tokens_.at(":") || tokens_.at("]") ? constant(Value::none()) : expression();
  };
  if (tokens_.at("]")) tokens_.fail_expected("a subscript");
  Expression result = wrap(Type::kItem, std::move(owner));
  attach(result, bound());
  if (tokens_.accept(":")) {
    result.type = Type::kSlice;
    attach(result, bound());
    attach(result, tokens_.accept(":") ? bound() : constant(Value::none()));
  }
  tokens_.expect("]");
  return result;
}

Expression ExpressionParser::primary() {
  if (tokens_.peek().type == Token::Type::kName) return name_or_constant();
  if (tokens_.peek().type == Token::Type::kLiteral) return literal();
  if (tokens_.accept("[")) return list();
  if (tokens_.accept("{")) return dict();
  if (!tokens_.accept("(")) tokens_.fail_expected("an expression");
  Expression inner = tokens_.at(")") ? Expression{.type = Type::kTuple} : tuple();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::name_or_constant() {
  if (tokens_.accept("true") || tokens_.accept("True")) return constant(Value(true));
  if (tokens_.accept("false") || tokens_.accept("False")) return constant(Value(false));
  if (tokens_.accept("none") || tokens_.accept("None")) return constant(Value::none());
  return {.type = Type::kVariable, .value = tokens_.expect_name()};
}

Expression ExpressionParser::literal() {
  if (!tokens_.peek().value.is(Kind::kString)) return constant(tokens_.next().value);
  std::string adjacent;
  while (tokens_.peek().value.is(Kind::kString)) adjacent += tokens_.next().value.as_string();
  return constant(Value(std::move(adjacent)));
}

Expression ExpressionParser::list() {
  Expression result{.type = Type::kList};
  tokens_.read_list("]", [&] { attach(result, expression()); });
  return result;
}

Expression ExpressionParser::dict() {
  Expression result{.type = Type::kDict};
  tokens_.read_list("}", [&] {
    attach(result, expression());
    tokens_.expect(":");
    attach(result, expression());
  });
  return result;
}

Expression ExpressionParser::with_arguments(Expression call) {
  if (tokens_.accept("(")) tokens_.read_list(")", [&] { attach(call, argument()); });
  return call;
}

Expression ExpressionParser::argument() {
  if (tokens_.accept("*")) return wrap(Type::kSpread, expression());
  if (tokens_.accept("**")) return wrap(Type::kSpreadNamed, expression());
  if (tokens_.peek(1).spelling != "=") return expression();
  Value name = tokens_.expect_name();
  tokens_.expect("=");
  return wrap(Type::kNamed, expression(), std::move(name));
}

}  // namespace sailfin::jinja
