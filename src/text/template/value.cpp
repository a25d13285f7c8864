#include "text/template/value.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.h"
#include "text/template/unicode.h"

namespace sailfin::jinja {
namespace {

// Comparing, printing and destroying a value recurse. Tool arguments of the deepest JSON allowed,
// inside a message, must still fit.
constexpr int kMaxValueDepth = 300;
// What one allocation costs beside its contents.
constexpr std::size_t kOverheadBytes = 128;
constexpr std::size_t kNotCounted = std::numeric_limits<std::size_t>::max();

}  // namespace

Value::Text::Text(std::string text, bool markup)
    : bytes(std::move(text)),
      is_markup(markup),
      reservation(kOverheadBytes + bytes.size()),
      code_points(kNotCounted) {
  Sandbox::check_size(bytes.size());
}

Value::Value(std::string text) : data_(std::make_shared<const Text>(std::move(text), false)) {}

Value::Value(Values items, Flavor flavor) {
  const std::size_t count = items.size();
  Sandbox::check_size(sizeof(Value), count);
  int deepest = 0;
  for (const Value& item : items) deepest = std::max(deepest, item.depth());
  data_ = std::make_shared<const Sequence>(
      Sequence{std::move(items), flavor, depth_above(deepest),
               Reservation(kOverheadBytes + count * sizeof(Value))});
}

Value::Value(Dict dict) {
  int deepest = 0;
  for (const auto& [key, value] : dict) deepest = std::max({deepest, key.depth(), value.depth()});
  dict.depth_ = depth_above(deepest);
  dict.reservation_.grow(kOverheadBytes);
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value Value::none() {
  Value value;
  value.data_.emplace<std::nullptr_t>();
  return value;
}

Value Value::undefined(const Value& name) {
  Value value;
  const auto* text = std::get_if<TextPointer>(&name.data_);
  value.data_ = Undefined{text != nullptr ? *text : std::make_shared<const Text>("item", false)};
  return value;
}

Value Value::natural(std::uint64_t number) {
  Value value(static_cast<std::int64_t>(number));
  if (!std::in_range<std::int64_t>(number)) value.data_ = number;
  return value;
}

Value Value::markup(std::string text) {
  Value value;
  value.data_ = std::make_shared<const Text>(std::move(text), true);
  return value;
}

Value Value::method(Builtin function, Value self) {
  const int depth = depth_above(self.depth());
  Value value;
  value.data_ = std::make_shared<const Method>(
      Method{function, std::move(self), depth, Reservation(kOverheadBytes)});
  return value;
}

std::string_view Value::type_name() const {
  static constexpr std::array kKindNames = {"Undefined", "NoneType", "bool", "int",     "float",
                                            "str",       "sequence", "dict", "function"};
  static constexpr std::array kFlavorNames = {"list",        "tuple",      "range",    "dict_keys",
                                              "dict_values", "dict_items", "generator"};
  if (is(Kind::kObject)) return as_object().type_name();
  if (is(Kind::kSequence)) return kFlavorNames[static_cast<std::size_t>(as_sequence().flavor)];
  return kKindNames[static_cast<std::size_t>(kind())];
}

bool Value::is(Flavor wanted) const {
  return is(Kind::kSequence) && as_sequence().flavor == wanted;
}

bool Value::is_absent() const {
  return is(Kind::kUndefined) && std::get<Undefined>(data_).name == nullptr;
}

bool Value::is_markup() const {
  return is(Kind::kString) && std::get<TextPointer>(data_)->is_markup;
}

bool Value::is_indexable() const {
  return is(Flavor::kList) || is(Flavor::kTuple) || is(Flavor::kRange);
}

bool Value::is_same(const Value& other) const { return data_ == other.data_; }

bool Value::truthy() const {
  if (is(Kind::kBool)) return std::get<bool>(data_);
  if (is(Kind::kNone)) return false;
  if (is(Kind::kString)) return !as_string().empty();
  if (is_number()) return as_float() != 0;
  return length() != 0;
}

template <typename Stored>
const Stored& Value::get(std::string_view wanted) const {
  if (const auto* stored = std::get_if<Stored>(&data_)) return *stored;
  refuse_as_not(wanted);
}

void Value::refuse_as_not(std::string_view wanted) const {
  require_defined();
  fail("expected {}, not {}", wanted, type_name());
}

std::int64_t Value::as_integer() const {
  if (is(Kind::kBool)) return std::get<bool>(data_) ? 1 : 0;
  if (const auto large = as_large_integer()) fail("{} does not fit 64 bits with a sign", *large);
  return get<std::int64_t>("an integer");
}

std::optional<std::uint64_t> Value::as_large_integer() const {
  if (const auto* large = std::get_if<std::uint64_t>(&data_)) return *large;
  return std::nullopt;
}

double Value::as_float() const {
  if (const auto large = as_large_integer()) return static_cast<double>(*large);
  return is_integral() ? static_cast<double>(as_integer()) : get<double>("a number");
}

const Sequence& Value::as_sequence() const {
  return *get<std::shared_ptr<const Sequence>>("a list");
}

const Values& Value::items() const { return as_sequence().items; }

const Dict& Value::as_dict() const { return *get<std::shared_ptr<const Dict>>("a dict"); }

const Method& Value::as_method() const { return *get<std::shared_ptr<const Method>>("a function"); }

Object& Value::as_object() const { return *get<Object*>("a namespace"); }

std::optional<std::size_t> Value::length() const {
  if (is(Kind::kString)) {
    const Text& text = *std::get<TextPointer>(data_);
    if (text.code_points == kNotCounted) text.code_points = count_code_points(text.bytes);
    return text.code_points.load();
  }
  if (is(Kind::kSequence) && !is(Flavor::kGenerator)) return items().size();
  if (is(Kind::kDict)) return as_dict().size();
  if (is(Kind::kUndefined)) return 0;
  return std::nullopt;
}

void Value::require_defined() const {
  if (is_absent()) fail("a required argument is missing");
  if (is(Kind::kUndefined)) fail("'{}' is undefined", std::get<Undefined>(data_).name->bytes);
}

int Value::depth() const {
  if (is(Kind::kSequence)) return as_sequence().depth;
  if (is(Kind::kDict)) return as_dict().depth_;
  return is(Kind::kMethod) ? as_method().depth : 0;
}

int Value::depth_above(int deepest) {
  if (deepest == kMaxValueDepth) fail("a value nests deeper than {} levels", kMaxValueDepth);
  return deepest + 1;
}

Value Object::attribute(const Value& name) { return Value::undefined(name); }

void Object::assign(const Value& name, const Value& /*value*/) {
  fail("cannot set '{}' on a {}, only on a namespace", name.as_string(), type_name());
}

Value Object::call(const Arguments& /*arguments*/) { fail("a {} cannot be called", type_name()); }

}  // namespace sailfin::jinja
