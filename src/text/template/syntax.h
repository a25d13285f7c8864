#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "text/template/operators.h"
#include "text/template/value.h"

/// The tree of a parsed template. Names are string Values, ready to be used as keys.
namespace sailfin::jinja {

struct Expression {
  enum class Type {
    kLiteral,      // value
    kVariable,     // value: the name
    kList,         // operands: the items
    kTuple,        // operands: the items
    kDict,         // operands: key, value, key, value...
    kAttribute,    // value: the name; operands: the owner
    kItem,         // operands: owner, key
    kSlice,        // operands: owner, start, stop, step
    kCall,         // operands: callee, arguments...
    kFilter,       // value: the name; operands: subject, arguments...
    kTest,         // value: the name; operands: subject, arguments...
    kNot,          // operands: one
    kNegate,       // operands: one
    kAnd,          // operands: two or more
    kOr,           // operands: two or more
    kArithmetic,   // operands, with one of `operators` between each two, applied from the left
    kComparison,   // likewise, but chained: a < b < c
    kConditional,  // operands: condition, result if true, result if false
    // These three occur only as arguments, and have one operand.
    kNamed,        // name=operand
    kSpread,       // *operand
    kSpreadNamed,  // **operand
  };

  Type type = Type::kLiteral;
  Value value;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  int height = 1;
  /// Of a filter or a test. Null for an unknown one, which is an error only if it is reached.
  Builtin builtin = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

/// `{{ value }}`, or text between tags.
struct Print {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
  Block otherwise;
};

struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  bool is_recursive = false;
  Block body;
  Block otherwise;
};

/// A target is a variable, a namespace's attribute, or a tuple of targets.
struct Set {
  Expression target;
  Expression value;
};

/// The variable through which a Capture's filters read its text. No template can spell it.
inline constexpr std::string_view kCapturedText = "<text>";

/// A `set` block, or without a target a `filter` block.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Block body;
};

/// A block with variables of its own: `with` or `generation`.
struct With {
  std::vector<Set> variables;
  Block body;
};

struct Macro {
  struct Parameter {
    Value name;
    std::optional<Expression> fallback;
  };
  Value name;
  std::vector<Parameter> parameters;
  // A macro accepts these three only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
  Block body;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

/// How a statement ends. As a statement of its own, it is `break` or `continue`.
enum class Flow { kNext, kBreak, kContinue };

struct Statement {
  std::variant<Print, If, For, Set, Capture, With, Macro, CallBlock, Flow> node;
  int line = 1;
};

}  // namespace sailfin::jinja
