#include "text/grammar/schema/document.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <limits>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/percent_encoding.h"

namespace sailfin::grammar {
namespace {

constexpr std::size_t kNotFound = std::string::npos;

std::string text_of(const Json& schema, std::string_view keyword) {
  const Json* value = find_keyword(schema, keyword);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

int draft_of(const Json& root) {
  const std::string meta = text_of(root, "$schema");
  for (const int draft : {3, 4, 6, 7}) {
    if (meta.find(fmt::format("draft-0{}", draft)) != kNotFound) return draft;
  }
  return std::numeric_limits<int>::max();
}

/// The absolute URI without its fragment, and the fragment.
std::pair<std::string, std::string> resolved(const std::string& base,
                                             const std::string& reference) {
  const std::string address = reference.substr(0, reference.find('#'));
  std::string fragment =
      percent_decoded(reference.substr(std::min(address.size() + 1, reference.size())));
  if (address.empty()) return {base, std::move(fragment)};
  if (address.find(':') < address.find('/')) return {address, std::move(fragment)};
  const std::size_t authority = base.find("//");
  const std::size_t path_start =
      authority == kNotFound ? 0 : std::min(base.find('/', authority + 2), base.size());
  const std::filesystem::path path = std::filesystem::path("/") / base.substr(path_start);
  return {base.substr(0, path_start) + (path.parent_path() / address).lexically_normal().string(),
          std::move(fragment)};
}

bool add_way_to(const Json& wanted, const Json& from, Json::json_pointer& way) {
  if (&from == &wanted) return true;
  if (!from.is_structured()) return false;
  for (const auto& [key, child] : from.items()) {
    way.push_back(key);
    if (add_way_to(wanted, child, way)) return true;
    way.pop_back();
  }
  return false;
}

}  // namespace

const Json* find_keyword(const Json& schema, std::string_view keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() || found->is_null() ? nullptr : &*found;
}

Document::Document(Expressions& pool, const Json& root)
    : pool_(pool), root_(root), draft_(draft_of(root)) {
  index(root, &(resources_[""] = {&root, ""}), /*is_map=*/false);
}

/// A reference may lead under any key, so all but values of instances are taken for schemas.
void Document::index(const Json& node, const Resource* around, bool is_map) {
  static const std::set<std::string_view> kMaps = {"properties", "patternProperties", "$defs",
                                                   "definitions", "dependentSchemas"};
  static const std::set<std::string_view> kInstances = {"const", "enum", "default", "examples"};
  if (!node.is_structured()) return;
  pool_.spend(node.size());
  if (node.is_object() && !is_map) {
    const bool is_ignored = has_draft_up_to(7) && node.contains("$ref") && &node != &root_;
    std::string id = is_ignored ? "" : text_of(node, "$id");
    if (id.empty() && !is_ignored && has_draft_up_to(4)) id = text_of(node, "id");
    const auto add_anchor = [&](const std::string& name) {
      if (name.empty()) return;
      pool_.hold(around->uri.size());
      anchors_.emplace(around->uri + "#" + name, &node);
    };
    if (!id.empty()) {
      const auto [uri, fragment] = resolved(around->uri, id);
      pool_.hold(2 * uri.size());
      around = &resources_.try_emplace(uri, Resource{&node, uri}).first->second;
      add_anchor(fragment);
    }
    add_anchor(text_of(node, "$anchor"));
    add_anchor(text_of(node, "$dynamicAnchor"));
    if (node.contains("$dynamicAnchor") || node.contains("$recursiveAnchor")) {
      ++dynamic_anchor_counts_[text_of(node, "$dynamicAnchor")];
    }
    resource_of_[&node] = around;
  }
  const bool has_keywords = node.is_object() && !is_map;
  for (const auto& [key, child] : node.items()) {
    if (has_keywords && kInstances.contains(key)) continue;
    index(child, around, has_keywords && kMaps.contains(key));
  }
}

const Json& Document::resolve(const Json& schema, const std::string& reference) {
  const auto around = resource_of_.find(&schema);
  const std::string base = around != resource_of_.end() ? around->second->uri : "";
  pool_.spend(base.size() / 8);
  const auto [uri, fragment] = resolved(base, reference);
  const Json* target = find(uri, fragment);
  // Generators give each part an id, and still mean the whole document by "#".
  if (target == nullptr && reference.starts_with("#/")) target = find("", fragment);
  if (target != nullptr) return *target;
  if (resources_.contains(uri)) fail("'{:.200}' leads nowhere", reference);
  fail("'{:.200}' is in another document; copy it into $defs", reference);
}

const Json& Document::resolve_dynamic(const Json& schema, const std::string& reference) {
  const Json& target = resolve(schema, reference);
  const std::string name = resolved("", reference).second;
  const bool is_dynamic = name.empty() ? target.contains("$recursiveAnchor")
                                       : text_of(target, "$dynamicAnchor") == name;
  if (is_dynamic && dynamic_anchor_counts_[name] > 1) fail("it has several targets; use $ref");
  return target;
}

const Json* Document::find(const std::string& uri, const std::string& fragment) {
  const auto resource = resources_.find(uri);
  if (resource == resources_.end()) return nullptr;
  const Json& root = *resource->second.root;
  const std::string whole = uri + "#" + fragment;
  if (const auto anchor = anchors_.find(whole); anchor != anchors_.end()) return anchor->second;
  try {
    const Json::json_pointer pointer(fragment);
    const Json& target = root.at(pointer);
    // Each key on the way was compared.
    pool_.spend(root.at(pointer.parent_pointer()).size() / 8);
    pool_.hold(whole.size());
    return anchors_[whole] = &target;
  } catch (const Json::exception&) {
    return nullptr;
  }
}

std::string Document::place_of(const Json& schema) const {
  Json::json_pointer way;
  add_way_to(schema, root_, way);
  return "#" + way.to_string();
}

}  // namespace sailfin::grammar
