#include "core/json_field.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json_text.h"

namespace sailfin {
namespace {

/// Up to here a double holds every integer exactly.
constexpr double kLargestExactInteger = 0x1p53;
constexpr std::size_t kLongestShownValue = 80;

std::string step_to(std::string_view key) { return fmt::format(".{:.200}", key); }

/// The way from `node` to `target`, as in ".model.merges[3]". Searching for it only after a
/// failure spares each of a vocabulary's fields a name of its own.
std::optional<std::string> find_path(const Json& node, const Json* target) {
  if (&node == target) return "";
  if (!node.is_structured()) return std::nullopt;
  for (const auto& child : node.items()) {
    if (const auto rest = find_path(child.value(), target)) {
      return (node.is_object() ? step_to(child.key()) : "[" + child.key() + "]") + *rest;
    }
  }
  return std::nullopt;
}

std::string shown(const Json& value) {
  std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  if (text.size() > kLongestShownValue) text.replace(kLongestShownValue, std::string::npos, "...");
  return text;
}

}  // namespace

std::optional<std::int64_t> whole_number(const Json& value) {
  if (value.is_number_unsigned() && !std::in_range<std::int64_t>(value.get<std::uint64_t>())) {
    return std::nullopt;
  }
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) > kLargestExactInteger) return std::nullopt;
  return static_cast<std::int64_t>(real);
}

std::string describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return value.empty() ? "an empty array" : "an array";
  return value.is_object() ? "an object" : to_text(value);
}

struct JsonField::Root {
  const Json* value = nullptr;
  std::string name;
  /// A request has neither of these.
  std::shared_ptr<const Json> owner;
  std::optional<std::string> file;
};

JsonField::JsonField(const Json& value, std::string name)
    : JsonField(std::make_shared<const Root>(Root{&value, std::move(name)}), &value) {}

JsonField::JsonField(std::shared_ptr<const Root> root, const Json* value,
                     std::optional<std::string_view> missing_key)
    : root_(std::move(root)), value_(value), missing_key_(missing_key) {}

JsonField JsonField::of_file(Json value, std::string file) {
  const auto owner = std::make_shared<const Json>(std::move(value));
  return {std::make_shared<const Root>(Root{owner.get(), "", owner, std::move(file)}), owner.get()};
}

JsonField JsonField::read_file(const std::filesystem::path& path) {
  return of_file(read_json_object(path), path.string());
}

JsonField JsonField::read_file_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read_file(path) : of_file(Json::object(), path.string());
}

JsonField JsonField::from_file(std::string file) const {
  Root root = *root_;
  root.file = std::move(file);
  return {std::make_shared<const Root>(std::move(root)), value_, missing_key_};
}

JsonField JsonField::operator[](std::string_view key) const {
  require(is_object(), "an object");
  const auto member = value_->find(key);
  return member == value_->end() ? JsonField(root_, value_, key) : JsonField(root_, &*member);
}

JsonField JsonField::operator[](std::size_t index) const {
  if (index >= size()) refuse("has too few items");
  return {root_, &(*value_)[index]};
}

bool JsonField::is_present() const { return !missing_key_ && !value_->is_null(); }

bool JsonField::is_text() const { return is_present() && value_->is_string(); }

bool JsonField::is_array() const { return is_present() && value_->is_array(); }

bool JsonField::is_object() const { return is_present() && value_->is_object(); }

const Json& JsonField::json() const {
  if (!is_present()) refuse("is required");
  return *value_;
}

bool JsonField::boolean() const {
  require(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::int64_t JsonField::integer(std::int64_t least, std::int64_t most) const {
  const std::optional<std::int64_t> whole = whole_number(*value_);
  if (whole && *whole >= least && *whole <= most) return *whole;
  if (least == INT64_MIN && most == INT64_MAX) refuse_as_not("a signed 64-bit integer");
  refuse_as_not(fmt::format("an integer from {} to {}", least, most));
}

double JsonField::number() const {
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

const std::string& JsonField::text() const {
  require(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

std::size_t JsonField::size() const {
  require(is_array(), "an array");
  return value_->size();
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> result;
  result.reserve(size());
  for (const Json& item : *value_) result.push_back({root_, &item});
  return result;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  require(is_object(), "an object");
  std::vector<std::pair<std::string_view, JsonField>> result;
  result.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    result.emplace_back(key, JsonField(root_, &value));
  }
  return result;
}

const Json* JsonField::find(std::string_view key) const {
  const JsonField field = (*this)[key];
  return field.is_present() ? field.value_ : nullptr;
}

const Json* JsonField::object(std::string_view key) const {
  const JsonField field = (*this)[key];
  if (!field.is_present()) return nullptr;
  field.require(field.is_object(), "an object");
  return field.value_;
}

std::optional<bool> JsonField::boolean(std::string_view key) const {
  const JsonField field = (*this)[key];
  return field.is_present() ? std::optional(field.boolean()) : std::nullopt;
}

std::optional<std::int64_t> JsonField::integer(std::string_view key) const {
  const JsonField field = (*this)[key];
  return field.is_present() ? std::optional(field.integer(INT64_MIN, INT64_MAX)) : std::nullopt;
}

std::optional<double> JsonField::number(std::string_view key) const {
  const JsonField field = (*this)[key];
  return field.is_present() ? std::optional(field.number()) : std::nullopt;
}

std::optional<std::string> JsonField::text(std::string_view key) const {
  const JsonField field = (*this)[key];
  return field.is_present() ? std::optional(field.text()) : std::nullopt;
}

std::vector<std::string> JsonField::texts(std::string_view key) const {
  const JsonField field = (*this)[key];
  if (!field.is_present()) return {};
  if (field.is_text()) return {field.text()};
  field.require(field.is_array(), "a string or an array of strings");
  std::vector<std::string> strings;
  for (const Json& item : *field.value_) {
    if (!item.is_string()) {
      field.refuse(fmt::format("holds {}, which is not a string", describe(item)));
    }
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::optional<std::string_view> JsonField::unknown_key(
    std::initializer_list<std::string_view> lists) const {
  require(is_object(), "an object");
  const std::string known = fmt::format(" {} ", fmt::join(lists, " "));
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    const bool is_word = !key.empty() && key.find(' ') == std::string::npos;
    const bool is_known = is_word && known.find(' ' + key + ' ') != std::string::npos;
    if (!is_known && !value.is_null()) return key;
  }
  return std::nullopt;
}

std::string JsonField::name() const {
  std::string path = find_path(*root_->value, value_).value_or("");
  if (missing_key_) path += step_to(*missing_key_);
  if (root_->name.empty() && path.starts_with('.')) path.erase(0, 1);
  return root_->name + path;
}

void JsonField::refuse_as_not(std::string_view expected) const {
  if (root_->file) refuse_value(fmt::format("it must be {}", expected));
  if (missing_key_) refuse(fmt::format("is required, and must be {}", expected));
  refuse(fmt::format("must be {}, not {}", expected, describe(*value_)));
}

void JsonField::refuse(std::string_view problem) const {
  const std::string field = name();
  if (root_->file) fail("{}: {} {}", *root_->file, field, problem);
  reject(field, "{} {}", field, problem);
}

void JsonField::refuse_value(std::string_view reason) const {
  refuse(fmt::format("is {}, but {}", missing_key_ ? "missing" : shown(*value_), reason));
}

void JsonField::refuse_text(std::string_view supported) const {
  refuse(fmt::format("is \"{}\", which is not supported; Sailfin reads {}", text(), supported));
}

}  // namespace sailfin
