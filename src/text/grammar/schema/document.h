#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/json.h"
#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// Null unless it is there and not null, as which some libraries write a keyword that is unset.
const Json* find_keyword(const Json& schema, std::string_view keyword);

/// A whole JSON Schema: its draft, and where its references lead.
class Document {
 public:
  /// `root` must outlive it.
  Document(Expressions& pool, const Json& root);

  /// 3, 4, 6, 7, or else the newest.
  bool has_draft_up_to(int draft) const { return draft_ <= draft; }
  /// Throws Error if the target is not within the document.
  const Json& resolve(const Json& schema, const std::string& reference);
  /// Throws Error too if the target depends on the way by which `schema` was reached.
  const Json& resolve_dynamic(const Json& schema, const std::string& reference);
  /// As a JSON pointer, for errors.
  std::string place_of(const Json& schema) const;

 private:
  struct Resource {
    const Json* root;
    std::string uri;
  };

  void index(const Json& node, const Resource* around, bool is_map);
  const Json* find(const std::string& uri, const std::string& fragment);

  Expressions& pool_;
  const Json& root_;
  int draft_;
  std::map<std::string, Resource> resources_;
  std::unordered_map<const Json*, const Resource*> resource_of_;
  /// By their whole URI.
  std::map<std::string, const Json*> anchors_;
  std::map<std::string, int> dynamic_anchor_counts_;
};

}  // namespace sailfin::grammar
