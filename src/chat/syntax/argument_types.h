#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "chat/tool.h"
#include "core/json.h"

/// For syntaxes whose values are not quoted, and so take their types from the tool's schema.
namespace sailfin {

/// As a JSON string.
std::string json_string(std::string_view text);
/// Adds a byte to a JSON string that is being written.
void append_escaped(std::string& json, char byte);
/// Templates print true, false and null as Python does. Any other text stays.
std::string_view with_json_words(std::string_view text);

class ToolSchema;

/// The plain schemas, any of which a value may follow. None means that anything goes.
class ArgumentTypes {
 public:
  bool names(std::string_view type) const;
  /// Whether an `enum` or a `const` has this string.
  bool lists(std::string_view text) const;
  /// Whether a value that stands so, without spaces around it, is that JSON and not a string.
  bool is_typed(std::string_view text) const;
  /// Whether the value is a string, whatever its text.
  bool is_any_string() const;
  bool has_property(std::string_view key) const;

  ArgumentTypes of_property(std::string_view key) const;
  ArgumentTypes of_item() const;

 private:
  friend class ToolSchema;

  explicit ArgumentTypes(ToolSchema& index) : index_(&index) {}
  void add(const Json* schema);

  ToolSchema* index_;
  std::vector<const Json*> schemas_;
};

/// One tool's schema. Each of its objects and lists is read once, however long the call is.
class ToolSchema {
 public:
  /// `tool` may be null.
  explicit ToolSchema(const Tool* tool);
  ToolSchema(const ToolSchema&) = delete;
  ToolSchema& operator=(const ToolSchema&) = delete;

  /// Those of the object of all arguments.
  const ArgumentTypes& types() const { return types_; }

 private:
  friend class ArgumentTypes;

  struct Summary {
    /// Those that the schema names, or else those of the values that it lists.
    std::set<std::string_view> types;
    std::set<std::string_view> listed_strings;
  };

  const Json* member(const Json* object, std::string_view key);
  const Json* referent(const Json* reference);
  const Summary& summary_of(const Json* schema);

  const Json* root_;
  std::map<const Json*, std::map<std::string_view, const Json*>> members_;
  std::map<const Json*, Summary> summaries_;
  ArgumentTypes types_;
};

}  // namespace sailfin
