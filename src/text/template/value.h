#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/template/sandbox.h"

namespace sailfin::jinja {

class Dict;
class Value;
struct Arguments;
struct Method;
struct Sequence;

using Values = std::vector<Value>;
/// A filter, test, method or global function. `self` is the value that it is applied to.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

enum class Kind {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kSequence,
  kDict,
  kMethod,
  kObject,
};

/// The Python types that are stored as a Sequence. Templates can tell them apart.
enum class Flavor { kList, kTuple, kRange, kKeys, kValues, kItems, kGenerator };

/// A Python value as a template sees it: cheap to copy and, but for an Object, immutable.
/// The `as_` methods throw Error for a value of another type.
class Value {
 public:
  /// An argument that was not passed. It behaves as undefined.
  Value() = default;
  explicit Value(bool truth) : data_(truth) {}
  explicit Value(std::int64_t number) : data_(number) {}
  explicit Value(double number) : data_(number) {}
  explicit Value(std::string text);
  explicit Value(std::string_view text) : Value(std::string(text)) {}
  explicit Value(const char* text) : Value(std::string(text)) {}
  explicit Value(Values items, Flavor flavor = Flavor::kList);
  explicit Value(Dict dict);
  explicit Value(Object& object) : data_(&object) {}

  static Value none();
  /// `name` is what was looked for, for the message if the value is used.
  static Value undefined(const Value& name);
  /// From 2^63 up, an integer prints exactly but takes no part in integer arithmetic.
  static Value natural(std::uint64_t number);
  /// Jinja's Markup: a string that escapes the HTML of any plain string added to it.
  static Value markup(std::string text);
  static Value method(Builtin function, Value self);

  /// A copy that does not keep a string alive, for a template's own names and literals. All the
  /// threads that run a template would otherwise count their references in the same places.
  Value unowned() const {
    const auto* text = std::get_if<TextPointer>(&data_);
    return text != nullptr ? Value(TextPointer(TextPointer(), text->get())) : *this;
  }

  Kind kind() const {
    static constexpr std::array kKinds = {Kind::kUndefined, Kind::kNone,     Kind::kBool,
                                          Kind::kInteger,   Kind::kInteger,  Kind::kFloat,
                                          Kind::kString,    Kind::kSequence, Kind::kDict,
                                          Kind::kMethod,    Kind::kObject};
    static_assert(kKinds.size() == std::variant_size_v<decltype(data_)>);
    return kKinds[data_.index()];
  }
  std::string_view type_name() const;
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is(Flavor wanted) const;
  bool is_absent() const;
  bool is_absent_or_none() const { return is_absent() || is(Kind::kNone); }
  bool is_integral() const { return is(Kind::kInteger) || is(Kind::kBool); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_markup() const;
  /// Whether it is a list, a tuple or a range.
  bool is_indexable() const;
  /// Python's `is`.
  bool is_same(const Value& other) const;
  bool truthy() const;

  std::int64_t as_integer() const;
  std::optional<std::uint64_t> as_large_integer() const;
  double as_float() const;
  const std::string& as_string() const {
    const auto* text = std::get_if<TextPointer>(&data_);
    if (text == nullptr) refuse_as_not("a string");
    return (*text)->bytes;
  }
  const Sequence& as_sequence() const;
  const Values& items() const;
  const Dict& as_dict() const;
  const Method& as_method() const;
  Object& as_object() const;

  /// Python's `len`, or nothing for a type that has none. A string counts code points.
  std::optional<std::size_t> length() const;
  /// Throws Error, naming what is missing, if the value is undefined.
  void require_defined() const;

 private:
  struct Text {
    Text(std::string text, bool markup);

    std::string bytes;
    bool is_markup;
    Reservation reservation;
    /// Counted on first use. Atomic, because threads share a template's literals.
    mutable std::atomic<std::size_t> code_points;
  };
  using TextPointer = std::shared_ptr<const Text>;
  struct Undefined {
    TextPointer name;
    bool operator==(const Undefined&) const = default;
  };

  explicit Value(TextPointer text) : data_(std::move(text)) {}

  template <typename Stored>
  const Stored& get(std::string_view wanted) const;
  [[noreturn]] void refuse_as_not(std::string_view wanted) const;
  int depth() const;
  static int depth_above(int deepest);

  std::variant<Undefined, std::nullptr_t, bool, std::int64_t, std::uint64_t, double, TextPointer,
               std::shared_ptr<const Sequence>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Method>, Object*>
      data_;
};

struct Sequence {
  Values items;
  Flavor flavor = Flavor::kList;
  int depth = 0;
  Reservation reservation;
  /// How many items a generator has given away.
  mutable std::size_t consumed = 0;
};

struct Method {
  Builtin function = nullptr;
  Value self;
  int depth = 0;
  Reservation reservation;
};

/// A hash map that keeps the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  /// Null if the key is missing.
  const Value* find(const Value& key) const;
  /// An absent Value if the key is missing.
  Value get(std::string_view key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value) { set(Value(key), std::move(value)); }
  void update(const Dict& other);
  /// Keeps the memory.
  void clear();

  std::size_t size() const { return entries_.size(); }
  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

 private:
  friend class Value;
  std::optional<std::size_t> place_of(const Value& key) const;

  std::vector<Entry> entries_;
  /// From a key's hash to its place. Null while a scan is faster.
  std::unique_ptr<std::unordered_multimap<std::size_t, std::size_t>> places_;
  /// A Bloom filter of the keys that are strings: most scopes lack the name that is sought.
  std::uint64_t name_bits_ = 0;
  int depth_ = 0;
  Reservation reservation_;
};

/// A value with identity or state: a namespace, a loop or a macro. The sandbox owns it.
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view type_name() const = 0;
  virtual Value attribute(const Value& name);
  virtual void assign(const Value& name, const Value& value);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 private:
  friend class Sandbox;
  Reservation reservation_;
};

template <typename Derived, typename... Args>
Derived& make_object(Args&&... args) {
  auto object = std::make_unique<Derived>(std::forward<Args>(args)...);
  Derived& kept = *object;
  Sandbox::keep(std::move(object));
  return kept;
}

}  // namespace sailfin::jinja
