#include "text/template/builtins.h"

#include "core/error.h"

namespace sailfin::jinja {
namespace {

Builtin find_in(const BuiltinTable& table, std::string_view name) {
  Sandbox::spend_bytes(name.size());
  const auto entry = table.find(name);
  return entry != table.end() ? entry->second : nullptr;
}

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_in(scalar_filters(), name);
  return filter != nullptr ? filter : find_in(sequence_filters(), name);
}

Builtin find_test(std::string_view name) { return find_in(predicates(), name); }

Builtin find_method(const Value& owner, std::string_view name) {
  if (owner.is(Kind::kString)) return find_in(string_methods(), name);
  if (owner.is(Kind::kDict)) return find_in(dict_methods(), name);
  return owner.is_indexable() ? find_in(list_methods(), name) : nullptr;
}

Builtin find_global(std::string_view name) { return find_in(global_functions(), name); }

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments,
                   Builtin found) {
  const Sandbox::Frame frame;
  const Builtin filter = found != nullptr ? found : find_filter(name);
  if (filter == nullptr) fail("the filter '{}' is not supported", name);
  return filter(subject, arguments);
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments,
                Builtin found) {
  Sandbox::spend_steps(1);
  const Builtin test = found != nullptr ? found : find_test(name);
  if (test == nullptr) fail("the test '{}' is not supported", name);
  return test(subject, arguments).truthy();
}

}  // namespace sailfin::jinja
