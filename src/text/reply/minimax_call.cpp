#include "text/reply/minimax_call.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpening = "]<]minimax[>[<invoke name=\"";
constexpr std::string_view kClosing = "]<]minimax[>[</invoke>";
constexpr int kMaxDepth = 64;

/// One tool's schema. Each of its objects and lists is read once, however long the call is.
class SchemaIndex {
 public:
  explicit SchemaIndex(const Json* root) : root_(root) {}

  const Json* member(const Json* object, std::string_view key) {
    if (object == nullptr || !object->is_object()) return nullptr;
    auto& members = members_[object];
    if (members.empty()) {
      for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
        members.emplace(name, &value);
      }
    }
    const auto found = members.find(key);
    return found == members.end() ? nullptr : found->second;
  }

  const Json* referent(const Json* reference) {
    if (reference == nullptr || !reference->is_string()) return nullptr;
    std::string_view path = reference->get_ref<const std::string&>();
    const Json* target = consume(path, "#") ? root_ : nullptr;
    while (consume(path, "/")) target = member(target, take_until(path, "/", /*is_last=*/true));
    return target;
  }

  /// The types that the schema names, or else those of the values that it lists.
  const std::set<std::string_view>& types_of(const Json* schema) {
    const auto [entry, is_new] = types_.try_emplace(schema);
    std::set<std::string_view>& types = entry->second;
    if (!is_new) return types;
    if (const Json* names = member(schema, "type")) {
      for (const Json& name : *names) {
        if (name.is_string()) types.insert(name.get_ref<const std::string&>());
      }
    } else if (const Json* values = member(schema, "enum")) {
      for (const Json& value : *values) types.insert(value.type_name());
    } else if (const Json* value = member(schema, "const")) {
      types.insert(value->type_name());
    }
    return types;
  }

 private:
  const Json* root_;
  std::map<const Json*, std::map<std::string_view, const Json*>> members_;
  std::map<const Json*, std::set<std::string_view>> types_;
};

/// The plain schemas, any of which a value may follow. None means that anything goes.
class Choices {
 public:
  explicit Choices(SchemaIndex& index) : index_(index) {}

  void add(const Json* schema) {
    // A schema may refer to itself.
    if (schema == nullptr || is_full() || std::ranges::count(schemas_, schema) > 0) return;
    schemas_.push_back(schema);
    add(index_.referent(index_.member(schema, "$ref")));
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      const Json* list = index_.member(schema, keyword);
      if (list == nullptr || !list->is_array()) continue;
      for (std::size_t i = 0; i < list->size() && !is_full(); ++i) add(&(*list)[i]);
    }
  }

  Choices of_element(std::string_view key, bool is_item) const {
    Choices inner(index_);
    for (const Json* schema : schemas_) {
      const Json* named = index_.member(index_.member(schema, "properties"), key);
      if (is_item) {
        inner.add(index_.member(schema, "items"));
      } else {
        inner.add(named != nullptr ? named : index_.member(schema, "additionalProperties"));
      }
    }
    return inner;
  }

  bool names(std::string_view type) const {
    return std::ranges::any_of(
        schemas_, [&](const Json* schema) { return index_.types_of(schema).contains(type); });
  }

 private:
  static constexpr int kMostSchemas = 256;

  bool is_full() const { return std::ssize(schemas_) == kMostSchemas; }

  SchemaIndex& index_;
  std::vector<const Json*> schemas_;
};

Json scalar_of(std::string_view text, const Choices& choices) {
  if (choices.names("string")) return text;
  if (text.empty() && choices.names("array")) return Json::array();
  if (text.empty() && choices.names("object")) return Json::object();
  if (text.find_first_of("[{\"") != std::string_view::npos) return text;
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return value.is_discarded() ? Json(text) : std::move(value);
}

/// Reads what an element holds, and its closing tag. Gives nothing if that is malformed.
std::optional<Json> read_element(std::string_view& text, std::string_view tag,
                                 const Choices& choices, int depth) {
  std::optional<Json> container;
  // Json would scan the object for each new key.
  std::map<std::string_view, std::size_t> places;
  while (depth < kMaxDepth) {
    const std::string_view before = take_until(text, kMiniMaxMark, /*is_last=*/true);
    if (!consume(text, kMiniMaxMark) || !consume(text, "<")) break;
    std::string_view key = take_until(text, ">", /*is_last=*/true);
    if (!consume(text, ">")) break;
    if (consume(key, "/")) {
      if (key != tag) break;
      if (container) return container;
      return depth == 0 ? Json::object() : scalar_of(before, choices);
    }
    if (!container) {
      const bool is_object = depth == 0 || (choices.names("object") && !choices.names("array"));
      container = key == "item" && !is_object ? Json::array() : Json::object();
    }
    std::optional<Json> value =
        read_element(text, key, choices.of_element(key, container->is_array()), depth + 1);
    if (!value) break;
    if (container->is_array()) {
      container->push_back(std::move(*value));
      continue;
    }
    auto& members = container->get_ref<Json::object_t&>();
    const auto [place, is_new] = places.try_emplace(key, members.size());
    if (is_new) members.emplace_back(key, nullptr);
    std::next(members.begin(), place->second)->second = std::move(*value);
  }
  return std::nullopt;
}

class MiniMaxCall final : public CallReader {
 public:
  explicit MiniMaxCall(const Json& schemas) : schemas_(schemas) {}

  Status push(char byte) override {
    text_ += byte;
    std::string_view rest = text_;
    if (may_become(rest, kOpening)) return Status::kReading;
    if (!consume(rest, kOpening)) return Status::kBroken;
    if (!rest.ends_with(kClosing)) return Status::kReading;

    const std::string_view function = take_until(rest, "\">", /*is_last=*/true);
    if (function.empty() || !consume(rest, "\">")) return Status::kBroken;
    const auto tool = schemas_.find(function);
    const Json* schema = tool != schemas_.end() ? &*tool : nullptr;
    SchemaIndex index(schema);
    Choices choices(index);
    choices.add(schema);
    const std::optional<Json> value = read_element(rest, "invoke", choices, 0);
    if (!value) return Status::kBroken;
    name = function;
    arguments = value->dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
    return Status::kDone;
  }

 private:
  const Json& schemas_;
  std::string text_;
};

}  // namespace

std::unique_ptr<CallReader> read_minimax_call(const Json& schemas) {
  return std::make_unique<MiniMaxCall>(schemas);
}

}  // namespace sailfin
