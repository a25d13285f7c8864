#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"

namespace sailfin {

/// Nothing unless `value` is a whole number that fits. Some tools write 5 as 5.0.
std::optional<std::int64_t> whole_number(const Json& value);

/// For a message to a client, whose strings and arrays may be huge: "a string", "null" or "2.5".
std::string describe(const Json& value);

/// A place in a request or a file, which may have no value. A null counts as absent.
///
/// Reading it as what it is not throws an error that names the place:
///   RequestError  tools[0].type must be a string, not 7
///   Error         config.json: rope_scaling.type is 7, but it must be a string
class JsonField {
 public:
  /// Of a request: the whole body, or the field called `name`. `value` must outlive all its fields.
  explicit JsonField(const Json& value, std::string name = {});
  /// Of a file, or of whatever else messages call `file`. Its fields keep the value alive.
  static JsonField of_file(Json value, std::string file);
  /// The file must hold an object. Throws Error.
  static JsonField read_file(const std::filesystem::path& path);
  /// A file that does not exist reads as an empty object.
  static JsonField read_file_if_present(const std::filesystem::path& path);
  /// The same place, for a value that has come from another file.
  JsonField from_file(std::string file) const;

  /// `key` must outlive the result.
  JsonField operator[](std::string_view key) const;
  JsonField operator[](std::size_t index) const;

  bool is_present() const;
  bool is_text() const;
  bool is_array() const;
  bool is_object() const;

  // The value, which must be there.
  const Json& json() const;
  bool boolean() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  double number() const;
  const std::string& text() const;
  /// The length of an array.
  std::size_t size() const;
  std::vector<JsonField> items() const;
  std::vector<std::pair<std::string_view, JsonField>> members() const;

  /// The value that this field's text names.
  template <typename T>
  T choose(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::string names;
    for (const auto& [name, value] : choices) {
      if (name == text()) return value;
      names.append(names.empty() ? "" : ", ").append(name);
    }
    refuse_text(names);
  }

  // An object's members, which may be absent.
  const Json* find(std::string_view key) const;
  const Json* object(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  /// From one string or an array of them.
  std::vector<std::string> texts(std::string_view key) const;
  /// The first key that none of the lists has. Spaces part the keys in a list.
  std::optional<std::string_view> unknown_key(std::initializer_list<std::string_view> lists) const;

  /// As in "tools[0].type". It takes a search, so it is for errors.
  std::string name() const;
  /// Unless it `holds`, throws because the value is not `expected`, such as "an array".
  void require(bool holds, std::string_view expected) const {
    if (!holds) refuse_as_not(expected);
  }
  [[noreturn]] void refuse_as_not(std::string_view expected) const;
  /// Throws "NAME `problem`".
  [[noreturn]] void refuse(std::string_view problem) const;
  /// Throws "NAME is VALUE, but `reason`".
  [[noreturn]] void refuse_value(std::string_view reason) const;
  /// Throws because this field's text is none of `supported`.
  [[noreturn]] void refuse_text(std::string_view supported) const;
  /// Does that unless the field is absent, or has just this text.
  void expect_text(std::string_view only) const {
    if (is_present() && text() != only) refuse_text(only);
  }

 private:
  struct Root;

  JsonField(std::shared_ptr<const Root> root, const Json* value,
            std::optional<std::string_view> missing_key = std::nullopt);

  std::shared_ptr<const Root> root_;
  /// The enclosing object, if there is a `missing_key_`.
  const Json* value_;
  std::optional<std::string_view> missing_key_;
};

}  // namespace sailfin
