#include "text/template/evaluator.h"

#include <array>
#include <optional>
#include <span>

#include "core/error.h"
#include "text/template/access.h"
#include "text/template/builtins.h"

namespace sailfin::jinja {
namespace {

using Type = Expression::Type;

Value operand(const Expression& node, std::size_t index, const Scope& scope) {
  return evaluate(node.operands[index], scope);
}

Values operands(const Expression& node, const Scope& scope) {
  Values values;
  values.reserve(node.operands.size());
  for (const Expression& item : node.operands) values.push_back(evaluate(item, scope));
  return values;
}

/// Null if no scope has it.
const Value* find_variable(const Value& name, const Scope& innermost) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
    if (const Value* value = scope->variables.find(name)) return value;
    Sandbox::spend_steps(1);
  }
  return nullptr;
}

Value look_up(const Value& name, const Scope& scope) {
  if (const Value* value = find_variable(name, scope)) return *value;
  const Builtin function = find_global(name.as_string());
  return function != nullptr ? Value::method(function, Value::none())
                             : Value::undefined(name.unowned());
}

/// Null unless the value is stored in the template or in a scope.
const Value* find_stored(const Expression& node, const Scope& scope) {
  if (node.type != Type::kLiteral && node.type != Type::kVariable) return nullptr;
  Sandbox::spend_steps(1);
  return node.type == Type::kLiteral ? &node.value : find_variable(node.value, scope);
}

Value evaluate_dict(const Expression& node, const Scope& scope) {
  const Values values = operands(node, scope);
  Dict dict;
  for (std::size_t i = 0; i < values.size(); i += 2) dict.set(values[i], values[i + 1]);
  return Value(std::move(dict));
}

Value evaluate_item(const Expression& node, const Scope& scope) {
  const Evaluated owner(node.operands[0], scope);
  return get_item(*owner, *Evaluated(node.operands[1], scope));
}

Value evaluate_slice(const Expression& node, const Scope& scope) {
  const Values values = operands(node, scope);
  return get_slice(values[0], values[1], values[2], values[3]);
}

Value evaluate_call(const Expression& node, const Scope& scope) {
  const Evaluated subject(node.operands[0], scope);
  const Arguments arguments = evaluate_arguments(node, scope);
  if (node.type == Type::kCall) return call(*subject, arguments);
  const std::string& name = node.value.as_string();
  if (node.type == Type::kFilter) return apply_filter(name, *subject, arguments, node.builtin);
  return Value(apply_test(name, *subject, arguments, node.builtin));
}

/// `and` and `or` give the operand that decides them.
Value evaluate_logic(const Expression& node, const Scope& scope) {
  Value result;
  for (const Expression& item : node.operands) {
    result = evaluate(item, scope);
    if (result.truthy() == (node.type == Type::kOr)) break;
  }
  return result;
}

bool is_plain_text(const Value& value) { return value.is(Kind::kString) && !value.is_markup(); }

Value evaluate_arithmetic(const Expression& node, const Scope& scope) {
  Value result = operand(node, 0, scope);
  // A sum of texts grows in place, and becomes a value only once it ends.
  std::optional<TextBuilder> sum;
  for (std::size_t i = 0; i < node.operators.size(); ++i) {
    const Evaluated right(node.operands[i + 1], scope);
    const Operator op = node.operators[i];
    const bool joins = op == Operator::kAdd || op == Operator::kConcatenate;
    if (joins && is_plain_text(result) && is_plain_text(*right)) {
      if (!sum) sum.emplace() << result.as_string();
      *sum << right->as_string();
      continue;
    }
    if (sum) result = Value(sum->take());
    sum.reset();
    result = apply(op, result, *right);
  }
  return sum ? Value(sum->take()) : result;
}

Value evaluate_comparison(const Expression& node, const Scope& scope) {
  // Each operand is evaluated once, and lives until it has been compared with the next.
  std::array<std::optional<Evaluated>, 2> sides;
  sides[0].emplace(node.operands[0], scope);
  for (std::size_t i = 0; i < node.operators.size(); ++i) {
    const Evaluated& right = sides[(i + 1) % 2].emplace(node.operands[i + 1], scope);
    if (!apply(node.operators[i], **sides[i % 2], *right).truthy()) return Value(false);
  }
  return Value(true);
}

}  // namespace

Evaluated::Evaluated(const Expression& expression, const Scope& scope)
    : borrowed_(find_stored(expression, scope)),
      own_(borrowed_ != nullptr ? Value() : evaluate(expression, scope)) {}

Value evaluate(const Expression& expression, const Scope& scope) {
  const Sandbox::Frame frame;
  switch (expression.type) {
    case Type::kLiteral:
      return expression.value.unowned();
    case Type::kVariable:
      return look_up(expression.value, scope);
    case Type::kList:
      return Value(operands(expression, scope));
    case Type::kTuple:
      return Value(operands(expression, scope), Flavor::kTuple);
    case Type::kDict:
      return evaluate_dict(expression, scope);
    case Type::kAttribute:
      return get_attribute(*Evaluated(expression.operands[0], scope), expression.value.unowned());
    case Type::kItem:
      return evaluate_item(expression, scope);
    case Type::kSlice:
      return evaluate_slice(expression, scope);
    case Type::kCall:
    case Type::kFilter:
    case Type::kTest:
      return evaluate_call(expression, scope);
    case Type::kNot:
      return Value(!operand(expression, 0, scope).truthy());
    case Type::kNegate:
      return negate(operand(expression, 0, scope));
    case Type::kAnd:
    case Type::kOr:
      return evaluate_logic(expression, scope);
    case Type::kArithmetic:
      return evaluate_arithmetic(expression, scope);
    case Type::kComparison:
      return evaluate_comparison(expression, scope);
    case Type::kConditional:
      return operand(expression, operand(expression, 0, scope).truthy() ? 1 : 2, scope);
    case Type::kNamed:
    case Type::kSpread:
    case Type::kSpreadNamed:
      break;
  }
  // An argument's wrapper only says where its operand goes.
  return operand(expression, 0, scope);
}

Arguments evaluate_arguments(const Expression& call, const Scope& scope) {
  Arguments arguments;
  arguments.positional.reserve(call.operands.size() - 1);
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    Value value = evaluate(argument, scope);
    if (argument.type == Type::kNamed) {
      arguments.named.set(argument.value, std::move(value));
    } else if (argument.type == Type::kSpreadNamed) {
      arguments.named.update(value.as_dict());
    } else if (argument.type == Type::kSpread) {
      constexpr std::size_t kMaxArguments = 1000;
      const Value spread = iterate(value);
      const Values& items = spread.items();
      if (arguments.positional.size() + items.size() > kMaxArguments) {
        fail("a call spreads more than {} arguments", kMaxArguments);
      }
      Sandbox::spend_steps(items.size());
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else {
      arguments.positional.push_back(std::move(value));
    }
  }
  return arguments;
}

void assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.type == Type::kVariable) {
    scope.variables.set(target.value.unowned(), value);
  } else if (target.type == Type::kAttribute) {
    operand(target, 0, scope).as_object().assign(target.value, value);
  } else {
    const Value parts = iterate(value);
    const std::size_t count = target.operands.size();
    if (parts.items().size() != count) {
      fail("cannot unpack {} values into {} names", parts.items().size(), count);
    }
    for (std::size_t i = 0; i < count; ++i) assign(target.operands[i], parts.items()[i], scope);
  }
}

}  // namespace sailfin::jinja
