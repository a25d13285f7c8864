#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/parse_number.h"
#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/printing.h"
#include "text/template/unicode.h"

namespace sailfin::jinja {
namespace {

Values items_of(const Value& iterable) {
  Values items = iterate(iterable).items();
  Sandbox::spend_steps(items.size());
  return items;
}

Values split(const Value& text, const char* separator) {
  return string_methods().at("split")(text, {{Value(separator)}}).items();
}

Value path_step(const Value& part) {
  const auto index = parse_number<std::uint32_t>(part.as_string());
  return index ? Value::natural(*index) : part;
}

/// The attribute of each item at a path such as "function.name", or the items without a path.
Values pluck(Values items, const Value& path, const Value& fallback = Value()) {
  if (path.is_absent_or_none()) return items;
  for (const Value& part : path.is(Kind::kString) ? split(path, ".") : Values{path}) {
    const Value key = part.is(Kind::kString) ? path_step(part) : part;
    Sandbox::spend_steps(items.size());
    for (Value& item : items) {
      item = get_item(item, key);
      if (item.is(Kind::kUndefined) && !fallback.is_absent_or_none()) item = fallback;
    }
  }
  return items;
}

/// What each item is compared by.
Values comparison_keys(const Values& items, const Value& path, const Value& case_sensitive) {
  Values keys = pluck(items, path);
  if (case_sensitive.truthy()) return keys;
  for (Value& key : keys) {
    if (key.is(Kind::kString)) key = Value(to_lower(key.as_string()));
  }
  return keys;
}

Value sorted_by(const Values& items, const Values& keys, bool descending) {
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  // A merge sort stays within its range even if NaNs make the order inconsistent.
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) {
    return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  });
  Values sorted;
  sorted.reserve(order.size());
  for (const std::size_t place : order) sorted.push_back(items[place]);
  return Value(std::move(sorted));
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, paths] =
      arguments.bind("reverse", "case_sensitive", "attribute");
  const Values items = items_of(self);
  Values keys(items.size(), Value(Values()));
  for (const Value& path : paths.is(Kind::kString) ? split(paths, ",") : Values{paths}) {
    const Values column = comparison_keys(items, path, case_sensitive);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      keys[i] = apply(Operator::kAdd, keys[i], Value(Values{column[i]}));
    }
  }
  return sorted_by(items, keys, reverse.truthy());
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const bool by_key = by.is_absent() || by.as_string() == "key";
  if (!by_key && by.as_string() != "value") fail("dictsort sorts by 'key' or by 'value'");
  const Values pairs = items_of(dict_view(self.as_dict(), Flavor::kItems));
  const Values keys = comparison_keys(pairs, Value::natural(by_key ? 0 : 1), case_sensitive);
  return sorted_by(pairs, keys, reverse.truthy());
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Values items = items_of(self);
  const Values keys = comparison_keys(items, path, case_sensitive);
  Dict firsts;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (firsts.find(keys[i]) == nullptr) firsts.set(keys[i], items[i]);
  }
  return Value(dict_view(firsts, Flavor::kValues).items(), Flavor::kGenerator);
}

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Values items = items_of(self);
  if (items.empty()) return Value::undefined(Value(kLargest ? "max" : "min"));
  const Values keys = comparison_keys(items, path, case_sensitive);
  const auto best =
      kLargest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less);
  return items[best - keys.begin()];
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.is_absent() ? Value::natural(0) : start;
  for (const Value& item : pluck(items_of(self), path)) total = apply(Operator::kAdd, total, item);
  return total;
}

Value join(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  Values pieces = pluck(items_of(self), path);
  for (Value& piece : pieces) piece = to_text(piece);
  return string_methods().at("join")(to_text(separator), {{Value(std::move(pieces))}});
}

/// `map` and the `select` family read anything false, even none, as empty.
Values items_if_any(const Value& self) { return self.truthy() ? items_of(self) : Values(); }

Value map(const Value& self, const Arguments& arguments) {
  Values items = items_if_any(self);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    path.require_defined();
    return Value(pluck(std::move(items), path, fallback), Flavor::kGenerator);
  }
  const Arguments rest = arguments.after(1);
  for (Value& item : items) item = apply_filter(arguments.positional[0].as_string(), item, rest);
  return Value(std::move(items), Flavor::kGenerator);
}

/// Keeps the items whose subject gives `wanted` in the test that the arguments name.
Value filter_by_test(const Values& items, const Values& subjects, const Arguments& test,
                     bool wanted) {
  const Arguments rest = test.after(1);
  Values kept;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const bool passes = test.positional.empty()
                            ? subjects[i].truthy()
                            : apply_test(test.positional[0].as_string(), subjects[i], rest);
    if (passes == wanted) kept.push_back(items[i]);
  }
  return Value(std::move(kept), Flavor::kGenerator);
}

template <bool kWanted>
Value select(const Value& self, const Arguments& arguments) {
  const Values items = items_if_any(self);
  return filter_by_test(items, items, arguments, kWanted);
}

template <bool kWanted>
Value select_by_attribute(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("selectattr and rejectattr need an attribute's name");
  const Values items = items_if_any(self);
  return filter_by_test(items, pluck(items, arguments.positional[0]), arguments.after(1), kWanted);
}

Value length(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const auto size = self.length();
  if (!size) fail("{} has no length", self.type_name());
  return Value::natural(*size);
}

Value list(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return self.is(Flavor::kList) ? self : Value(iterate(self).items());
}

Value first(const Value& self, const Arguments& arguments) {
  if (!self.is(Flavor::kGenerator)) return get_item(list(self, arguments), Value::natural(0));
  const Sequence& generator = self.as_sequence();
  if (generator.consumed == generator.items.size()) return Value::undefined(Value("first"));
  return generator.items[generator.consumed++];
}

Value last(const Value& self, const Arguments& arguments) {
  if (self.is(Flavor::kGenerator)) fail("a generator has no last item: apply `list` first");
  return get_item(list(self, arguments), Value(std::int64_t{-1}));
}

Value reverse(const Value& self, const Arguments& arguments) {
  const Value forwards = self.is(Kind::kString) ? self : list(self, arguments);
  Value backwards = get_slice(forwards, Value(), Value(), Value(std::int64_t{-1}));
  if (self.is(Kind::kString) || self.is(Flavor::kGenerator)) return backwards;
  return Value(backwards.items(), Flavor::kGenerator);
}

Value pairs(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if (self.is(Kind::kUndefined)) return Value(Values(), Flavor::kGenerator);
  return dict_view(self.as_dict(), Flavor::kGenerator);
}

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable kFilters = {
      {"count", length},
      {"dictsort", dictsort},
      {"first", first},
      {"items", pairs},
      {"join", join},
      {"last", last},
      {"length", length},
      {"list", list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false>},
      {"rejectattr", select_by_attribute<false>},
      {"reverse", reverse},
      {"select", select<true>},
      {"selectattr", select_by_attribute<true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kFilters;
}

}  // namespace sailfin::jinja
