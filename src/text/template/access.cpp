#include "text/template/access.h"

#include <algorithm>

#include "core/error.h"
#include "text/template/builtins.h"
#include "text/template/unicode.h"

namespace sailfin::jinja {
namespace {

std::optional<Value> find_attribute(const Value& owner, const Value& name) {
  if (owner.is(Kind::kObject)) return owner.as_object().attribute(name);
  if (!name.is(Kind::kString)) return std::nullopt;
  if (const Builtin method = find_method(owner, name.as_string()))
    return Value::method(method, owner);
  return std::nullopt;
}

Value substring(const Value& text, std::size_t first, std::size_t count) {
  std::string_view bytes = text.as_string();
  if (text.length() == bytes.size()) return Value(bytes.substr(first, count));
  bytes.remove_prefix(byte_offset(bytes, first));
  return Value(bytes.substr(0, byte_offset(bytes, count)));
}

std::optional<Value> find_item(const Value& owner, const Value& key) {
  if (owner.is(Kind::kDict)) {
    const Value* value = owner.as_dict().find(key);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }
  if (!key.is_integral() || !(owner.is(Kind::kString) || owner.is_indexable())) return std::nullopt;
  const auto size = static_cast<std::int64_t>(*owner.length());
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return std::nullopt;
  return owner.is(Kind::kString) ? substring(owner, index, 1) : owner.items()[index];
}

struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;

  template <typename Container>
  Container of(const Container& whole) const {
    Container part;
    part.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) part.push_back(whole[first + i * step]);
    return part;
  }
};

Slice resolve_slice(std::int64_t size, const Value& start, const Value& stop, const Value& stride) {
  // A longer step selects the same items, and could overflow.
  const std::int64_t step =
      stride.is_absent_or_none() ? 1 : std::clamp(stride.as_integer(), -size - 1, size + 1);
  if (step == 0) fail("a slice's step cannot be zero");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto position = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is_absent_or_none()) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const std::int64_t first = position(start, step > 0 ? lowest : highest);
  const std::int64_t last = position(stop, step > 0 ? highest : lowest);
  const std::int64_t count = (last - first + step + (step > 0 ? -1 : 1)) / step;
  return {first, std::max<std::int64_t>(count, 0), step};
}

Value characters_of(const Value& text) {
  Sandbox::check_size(sizeof(Value), *text.length());
  Values characters;
  for (std::string_view rest = text.as_string(); !rest.empty();) {
    characters.emplace_back(encode(pop_front(rest)));
  }
  return Value(std::move(characters));
}

}  // namespace

Value get_attribute(const Value& owner, const Value& name) {
  owner.require_defined();
  if (auto attribute = find_attribute(owner, name)) return *std::move(attribute);
  if (auto item = find_item(owner, name)) return *std::move(item);
  return Value::undefined(name);
}

Value get_item(const Value& owner, const Value& key) {
  owner.require_defined();
  if (auto item = find_item(owner, key)) return *std::move(item);
  if (auto attribute = find_attribute(owner, key)) return *std::move(attribute);
  return Value::undefined(key);
}

Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  owner.require_defined();
  if (!owner.is(Kind::kString) && !owner.is_indexable()) fail("cannot slice {}", owner.type_name());
  const Slice slice = resolve_slice(static_cast<std::int64_t>(*owner.length()), start, stop, step);
  if (owner.is_indexable()) return Value(slice.of(owner.items()), owner.as_sequence().flavor);
  if (slice.step == 1) return substring(owner, slice.first, slice.count);
  return Value(encode(slice.of(decode(owner.as_string()))));
}

bool is_iterable(const Value& value) { return value.is(Kind::kSequence) || value.length(); }

Value iterate(const Value& value) {
  if (value.is(Flavor::kGenerator)) {
    const Values& items = value.items();
    const std::size_t first = std::exchange(value.as_sequence().consumed, items.size());
    return Value(Values(items.begin() + static_cast<std::ptrdiff_t>(first), items.end()));
  }
  if (value.is(Kind::kSequence)) return value;
  if (value.is(Kind::kDict)) return dict_view(value.as_dict(), Flavor::kKeys);
  if (value.is(Kind::kString)) return characters_of(value);
  if (value.is(Kind::kUndefined)) return Value(Values());
  fail("cannot loop over {}", value.type_name());
}

Value dict_view(const Dict& dict, Flavor flavor) {
  Values items;
  items.reserve(dict.size());
  for (const auto& [key, value] : dict) {
    if (flavor == Flavor::kKeys || flavor == Flavor::kValues) {
      items.push_back(flavor == Flavor::kKeys ? key : value);
    } else {
      items.emplace_back(Values{key, value}, Flavor::kTuple);
    }
  }
  return Value(std::move(items), flavor);
}

Value call(const Value& callee, const Arguments& arguments) {
  if (callee.is(Kind::kObject)) return callee.as_object().call(arguments);
  const Method& method = callee.as_method();
  return method.function(method.self, arguments);
}

}  // namespace sailfin::jinja
