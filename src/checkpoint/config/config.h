#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json_field.h"

namespace sailfin {

/// Checked access to a JSON object of settings. A null counts as absent, and every failure is an
/// Error that names the file, the key and the value.
class Config {
 public:
  /// `source` is what messages call the file. `overridden` are the keys that the user replaced.
  Config(Json object, std::string source, std::vector<std::string> overridden = {});

  /// Whether the key is there at all, if only as null.
  bool mentions(std::string_view key) const;
  bool has(std::string_view key) const;
  bool is_overridden(std::string_view key) const;
  /// Whether the value is anything but null, false or empty.
  bool is_set(std::string_view key) const;
  bool equals(std::string_view key, double number) const;
  /// Of two keys for one setting, that which counts: the one that the user gave, or else the
  /// first if it is there.
  std::string_view spelling(std::string_view key, std::string_view other) const;
  /// The keys whose values are not null.
  std::vector<std::string> keys() const;

  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  /// An integer from 1 to `most`.
  std::optional<std::int32_t> count(std::string_view key, std::int32_t most = INT32_MAX) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<double> positive_number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::optional<std::vector<std::string>> texts(std::string_view key) const;
  /// The strings of a value that is one, or a list of them, or a list of such lists.
  std::vector<std::string> all_texts(std::string_view key) const;
  bool is_text(std::string_view key) const;
  bool is_list(std::string_view key) const;
  /// A lone integer is a list of one.
  std::optional<std::vector<std::int64_t>> integers(std::string_view key) const;
  /// The same for numbers.
  std::optional<std::vector<double>> numbers(std::string_view key) const;
  /// An empty object counts as absent.
  std::optional<Config> section(std::string_view key) const;
  /// Each key of that section with its own section(), in linear time.
  std::vector<std::pair<std::string, std::optional<Config>>> sections_in(
      std::string_view key) const;
  /// A lone object is a list of one.
  std::vector<Config> sections(std::string_view key) const;

  std::int32_t required_count(std::string_view key, std::int32_t most) const;
  double required_positive_number(std::string_view key) const;
  /// Refuses any value but `only`.
  void expect_text(std::string_view key, std::string_view only) const;
  /// The same for several, in any case. Gives the one that the value is.
  std::optional<std::string_view> one_of(std::string_view key,
                                         std::initializer_list<std::string_view> choices) const;
  /// Refuses a key that none of the lists has. Spaces part the keys in a list.
  void refuse_other_keys(std::initializer_list<std::string_view> lists) const;

  /// The whole object as JSON.
  std::string dump() const;

  /// Throws "SOURCE: KEY is VALUE, but REASON".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const;

 private:
  explicit Config(JsonField object) : object_(std::move(object)) {}

  /// The object as the errors for that key must name it.
  JsonField holder_of(std::string_view key) const;
  JsonField field(std::string_view key) const { return holder_of(key)[key]; }

  JsonField object_;
  std::vector<std::string> overridden_;
};

/// Reads the folder's config.json. `overrides` is empty or a JSON object, whose keys replace
/// those of the file. In both, the keys of `text_config` and `sparse_attention_config` count as
/// keys of the top level.
Config read_config(const std::filesystem::path& folder, std::string_view overrides);

}  // namespace sailfin
