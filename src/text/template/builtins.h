#pragma once

#include <string_view>
#include <unordered_map>

#include "sailfin/error.h"
#include "text/template/arguments.h"
#include "text/template/value.h"

/// Everything that a template can call. Nothing else of the host is within its reach.
namespace sailfin::jinja {

using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

const BuiltinTable& scalar_filters();
const BuiltinTable& sequence_filters();
const BuiltinTable& predicates();
const BuiltinTable& string_methods();
const BuiltinTable& dict_methods();
const BuiltinTable& list_methods();
const BuiltinTable& global_functions();

// These four return null for a name that they do not know.
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& owner, std::string_view name);
Builtin find_global(std::string_view name);

// These two throw Error for a name that they do not know. `found` spares them the search.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments,
                   Builtin found = nullptr);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments,
                Builtin found = nullptr);

/// What `raise_exception` throws: the template's own words about its input.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace sailfin::jinja
