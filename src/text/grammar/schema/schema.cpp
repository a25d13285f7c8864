#include "text/grammar/schema/schema.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/log.h"
#include "text/grammar/schema/keywords.h"
#include "text/grammar/schema/notations.h"

namespace sailfin::grammar {
namespace {

Expr read_with(Expressions& pool, const Json& schema, const SchemaOptions& options,
               Leniency leniency) {
  Formulas formulas(pool);
  const Reading reading = read_keywords(formulas, schema, leniency);
  const Expr value = write_in_style(formulas, reading.formula, options);
  if (!reading.left_out.empty()) {
    log_warning("In the tool {:?}, which is not strict, these are not enforced: {:.500}",
                options.tool.substr(0, 100), fmt::to_string(fmt::join(reading.left_out, ", ")));
  }
  return value;
}

/// That keywords are too much together shows only once they are multiplied out.
Expr read_leniently(Expressions& pool, const Json& schema, const SchemaOptions& options) {
  for (const Leniency leniency : {Leniency::kUnsupported, Leniency::kCombinations}) {
    try {
      return read_with(pool, schema, options, leniency);
    } catch (const TooCostly&) {
      continue;
    }
  }
  return read_with(pool, schema, options, Leniency::kPatterns);
}

}  // namespace

Expr read_schema(Expressions& pool, const Json& schema, const SchemaOptions& options) try {
  return options.is_strict ? read_with(pool, schema, options, Leniency::kNone)
                           : read_leniently(pool, schema, options);
} catch (const Interrupted&) {
  throw;
} catch (const Error& error) {
  if (options.tool.empty()) throw;
  fail("in the tool '{:.100}', {}", options.tool, error.what());
}

}  // namespace sailfin::grammar
