#include "text/template/interpreter.h"

#include <algorithm>

#include "core/error.h"
#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/evaluator.h"
#include "text/template/loop.h"
#include "text/template/printing.h"

namespace sailfin::jinja {
namespace {

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer inside(const ScopePointer& outer) { return std::make_shared<Scope>(Scope{outer}); }

/// Runs statements in one scope, writing to one output.
class Interpreter {
 public:
  /// `line` follows the statement that is running, so that an error can name it.
  Interpreter(ScopePointer scope, TextBuilder& out, int& line)
      : scope_(std::move(scope)), out_(out), line_(line) {}

  Flow run(const Block& block) {
    const Sandbox::Frame frame;
    const int outer_line = line_;
    Flow flow = Flow::kNext;
    for (const Statement& statement : block) {
      line_ = statement.line;
      flow = std::visit([this](const auto& node) { return execute(node); }, statement.node);
      if (flow != Flow::kNext) break;
    }
    line_ = outer_line;
    return flow;
  }

 private:
  static Flow execute(Flow jump) { return jump; }
  Flow execute(const Print& node);
  Flow execute(const If& node);
  Flow execute(const For& node) { return run_loop(node, evaluate(node.items, *scope_), 0); }
  Flow execute(const Set& node);
  Flow execute(const Capture& node);
  Flow execute(const With& node);
  Flow execute(const Macro& node);
  Flow execute(const CallBlock& node);

  Flow run_loop(const For& node, const Value& items, std::size_t depth);
  Loop::Plan plan_loop(const For& node, const Value& items, std::size_t depth) const;
  Flow run_in(ScopePointer scope, const Block& block) {
    return Interpreter(std::move(scope), out_, line_).run(block);
  }
  void print(const Value& value) {
    out_ << (value.is(Kind::kString) ? value.as_string() : to_text(value).as_string());
  }

  ScopePointer scope_;
  TextBuilder& out_;
  int& line_;
};

/// A macro together with the scope that defines it.
class Closure : public Object {
 public:
  Closure(const Macro& macro, ScopePointer scope, int& line)
      : macro_(macro), scope_(std::move(scope)), line_(line) {}

  std::string_view type_name() const override { return "macro"; }
  bool is_callable() const override { return true; }

  Value call(const Arguments& arguments) override {
    const ScopePointer scope = inside(scope_);
    bind_parameters(arguments, *scope);
    bind_surplus(arguments, *scope);
    TextBuilder out;
    Interpreter(scope, out, line_).run(macro_.body);
    return Value(out.take());
  }

 private:
  void bind_parameters(const Arguments& arguments, Scope& scope) const {
    for (std::size_t i = 0; i < macro_.parameters.size(); ++i) {
      const Value name = macro_.parameters[i].name.unowned();
      const std::optional<Expression>& fallback = macro_.parameters[i].fallback;
      const Value* passed =
          i < arguments.positional.size() ? &arguments.positional[i] : arguments.named.find(name);
      scope.variables.set(name, passed != nullptr ? *passed : Value::undefined(name));
      if (passed == nullptr && fallback) scope.variables.set(name, evaluate(*fallback, scope));
    }
  }

  /// Whether a parameter that no positional argument fills has this name.
  bool awaits(const Value& name, const Arguments& arguments) const {
    Sandbox::spend_steps(macro_.parameters.size());
    for (std::size_t i = arguments.positional.size(); i < macro_.parameters.size(); ++i) {
      if (equal(macro_.parameters[i].name, name)) return true;
    }
    return false;
  }

  /// Binds `varargs`, `kwargs` and `caller`, and refuses arguments that have no place.
  void bind_surplus(const Arguments& arguments, Scope& scope) const {
    const std::size_t count = macro_.parameters.size();
    if (macro_.takes_varargs) {
      scope.variables.set("varargs", Value(arguments.after(count).positional, Flavor::kTuple));
    } else if (arguments.positional.size() > count) {
      fail("the macro '{}' takes at most {} arguments", macro_.name.as_string(), count);
    }
    Dict surplus;
    for (const auto& [name, value] : arguments.named) {
      if (awaits(name, arguments)) continue;
      if (macro_.takes_caller && name.as_string() == "caller") {
        scope.variables.set(name, value);
      } else if (macro_.takes_kwargs) {
        surplus.set(name, value);
      } else {
        fail("the macro '{}' takes no argument '{}'", macro_.name.as_string(), name.as_string());
      }
    }
    if (macro_.takes_kwargs) scope.variables.set("kwargs", Value(std::move(surplus)));
  }

  const Macro& macro_;
  ScopePointer scope_;
  int& line_;
};

Flow Interpreter::execute(const Print& node) {
  print(*Evaluated(node.value, *scope_));
  return Flow::kNext;
}

Flow Interpreter::execute(const If& node) {
  for (const auto& [condition, body] : node.branches) {
    if (Evaluated(condition, *scope_)->truthy()) return run(body);
  }
  return run(node.otherwise);
}

Flow Interpreter::execute(const Set& node) {
  assign(node.target, evaluate(node.value, *scope_), *scope_);
  return Flow::kNext;
}

Flow Interpreter::execute(const Capture& node) {
  const ScopePointer scope = inside(scope_);
  TextBuilder text;
  const Flow flow = Interpreter(scope, text, line_).run(node.body);
  if (flow != Flow::kNext) return flow;
  scope->variables.set(kCapturedText, Value(text.take()));
  const Value filtered = evaluate(node.filters, *scope);
  if (node.target) {
    assign(*node.target, filtered, *scope_);
  } else {
    print(filtered);
  }
  return Flow::kNext;
}

Flow Interpreter::execute(const With& node) {
  const ScopePointer scope = inside(scope_);
  for (const auto& [target, value] : node.variables)
    assign(target, evaluate(value, *scope_), *scope);
  return run_in(scope, node.body);
}

Flow Interpreter::execute(const Macro& node) {
  scope_->variables.set(node.name, Value(make_object<Closure>(node, scope_, line_)));
  return Flow::kNext;
}

Flow Interpreter::execute(const CallBlock& node) {
  const Value callee = evaluate(node.call.operands[0], *scope_);
  Arguments arguments = evaluate_arguments(node.call, *scope_);
  arguments.named.set(node.caller.name, Value(make_object<Closure>(node.caller, scope_, line_)));
  print(call(callee, arguments));
  return Flow::kNext;
}

Loop::Plan Interpreter::plan_loop(const For& node, const Value& items, std::size_t depth) const {
  Loop::Plan plan{.items = iterate(items), .depth = depth};
  if (node.condition) {
    plan.accepts = [this, &node](const Value& item) {
      Scope scope{scope_};
      assign(node.target, item, scope);
      return evaluate(*node.condition, scope).truthy();
    };
  }
  if (node.is_recursive) {
    plan.recurse = [this, &node, depth](const Value& children) {
      TextBuilder out;
      Interpreter(scope_, out, line_).run_loop(node, children, depth + 1);
      return Value(out.take());
    };
  }
  return plan;
}

Flow Interpreter::run_loop(const For& node, const Value& items, std::size_t depth) {
  const Value loop_name("loop");
  Loop& loop = make_object<Loop>(plan_loop(node, items, depth));
  // Jinja skips `else` only if a pass reached the end of the body, with no `break` or `continue`.
  bool completed_a_pass = false;
  ScopePointer scope;
  while (const std::optional<Value> item = loop.advance()) {
    // The last pass's scope serves again, unless a macro holds it.
    if (scope.use_count() != 1) scope = inside(scope_);
    scope->variables.clear();
    scope->variables.set(loop_name, Value(loop));
    assign(node.target, *item, *scope);
    const Flow flow = run_in(scope, node.body);
    if (flow == Flow::kBreak) break;
    completed_a_pass = completed_a_pass || flow == Flow::kNext;
  }
  loop.finish();
  return completed_a_pass ? Flow::kNext : run_in(inside(scope_), node.otherwise);
}

}  // namespace

std::string render(const Block& program, const Dict& variables, std::size_t max_steps) {
  int line = 1;
  const Sandbox sandbox(max_steps);
  try {
    const auto scope = std::make_shared<Scope>();
    scope->variables.update(variables);
    TextBuilder out;
    Interpreter(scope, out, line).run(program);
    return out.take();
  } catch (const Refusal&) {
    throw;
  } catch (const OverLimit& error) {
    throw OverLimit(fmt::format("line {}: {}", line, error.what()));
  } catch (const Error& error) {
    fail("line {}: {}", line, error.what());
  }
}

}  // namespace sailfin::jinja
