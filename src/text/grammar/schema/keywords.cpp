#include "text/grammar/schema/keywords.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "core/error.h"
#include "text/grammar/schema/document.h"
#include "text/grammar/schema/formats.h"
#include "text/grammar/schema/unevaluated.h"
#include "text/grammar/schema/values.h"
#include "text/grammar/syntax/regex.h"

namespace sailfin::grammar {
namespace {

using Kind = Claim::Kind;

/// It names its keyword already.
class KeywordError : public Error {
 public:
  using Error::Error;
};

Count count_of(const Json& value) {
  const double count = value.is_number() ? value.get<double>() : -1;
  if (count < 0 || count != std::floor(count)) fail("it must be a count");
  return static_cast<Count>(std::min<double>(count, kUnbounded - 1));
}

void check_type(const Json& value, Json::value_t type) {
  if (value.type() != type) fail("it must be of type {}", Json(type).type_name());
}

const std::string& text_of(const Json& value) {
  check_type(value, Json::value_t::string);
  return value.get_ref<const std::string&>();
}

const Json::array_t& list_of(const Json& value) {
  check_type(value, Json::value_t::array);
  return value.get_ref<const Json::array_t&>();
}

const Json::object_t& map_of(const Json& value) {
  check_type(value, Json::value_t::object);
  return value.get_ref<const Json::object_t&>();
}

const Json* number_at(const Json& schema, const char* keyword, const char* other) {
  for (const Json* value : {find_keyword(schema, keyword), find_keyword(schema, other)}) {
    if (value != nullptr && value->is_number()) return value;
  }
  return nullptr;
}

class KeywordReader final : public SubschemaReader {
 public:
  KeywordReader(Formulas& formulas, const Json& root, Leniency leniency)
      : formulas_(formulas),
        pool_(formulas.pool()),
        numbers_(pool_),
        document_(pool_, root),
        leniency_(leniency) {}

  Reading read_all(const Json& root) {
    const Formula whole = formula_of(root);
    // References are followed from here, so that a long chain of them needs no stack.
    while (!unread_.empty()) {
      const Place target = unread_.back();
      unread_.pop_back();
      is_denied_ = target.second;
      const Formula formula = formula_of(*target.first);
      formulas_.target_of(references_[target]) = formula;
    }
    return {whole, std::move(left_out_)};
  }

  Formula formula_of(const Json& schema) override {
    if (schema.is_boolean()) return schema == true ? kAlways : kNever;
    if (!schema.is_object()) fail("a schema must be an object or a boolean");
    const Place place(&schema, is_denied_);
    if (const auto found = read_.find(place); found != read_.end()) return found->second;
    const Nesting nesting;
    std::vector<Formula> parts;
    Formula required = kAlways;
    for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
      const auto keyword = std::ranges::find(keywords(), name, &Keyword::name);
      if (keyword == keywords().end() || (value.is_null() && name != "const")) continue;
      const Formula part = read(*keyword, {schema, keyword->name, value});
      // Properties come in the order in which they are first named, which is not up to this one.
      (name == "required" ? required : parts.emplace_back()) = part;
    }
    parts.push_back(required);
    parts.push_back(names_of_branches(schema));
    return read_[place] = formulas_.all(parts);
  }

  Formula denial_of(const Json& schema) override {
    const bool was_denied = std::exchange(is_denied_, !is_denied_);
    try {
      const Formula formula = formula_of(schema);
      is_denied_ = was_denied;
      return formulas_.negation(formula);
    } catch (...) {
      is_denied_ = was_denied;
      throw;
    }
  }

  Expr names_matching(const std::string& pattern) override {
    const auto found = patterns_.find(pattern);
    return found != patterns_.end() ? found->second
                                    : patterns_[pattern] = regex_search(pool_, pattern);
  }

  const Json& target_of(const Json& schema, std::string_view keyword) override {
    const std::string& reference = text_of(*find_keyword(schema, keyword));
    return keyword == "$ref" ? document_.resolve(schema, reference)
                             : document_.resolve_dynamic(schema, reference);
  }

 private:
  /// A schema, and whether it is to fail.
  using Place = std::pair<const Json*, bool>;

  /// A keyword where it stands.
  struct Use {
    const Json& schema;
    std::string_view name;
    const Json& value;

    const Json* sibling(std::string_view other) const { return find_keyword(schema, other); }
  };

  struct Keyword {
    std::string_view name;
    Formula (KeywordReader::*read)(const Use&);
    /// From which level on it is left out even if it can be read.
    std::optional<Leniency> dropped_at;
  };

  static std::span<const Keyword> keywords() {
    using Self = KeywordReader;
    constexpr Leniency kCombines = Leniency::kCombinations;
    constexpr Leniency kSearches = Leniency::kPatterns;
    static constexpr auto kKeywords = std::to_array<Keyword>({
        {"type", &Self::type},
        {"enum", &Self::one_of_values},
        {"const", &Self::one_of_values},
        {"minLength", &Self::length},
        {"maxLength", &Self::length},
        {"pattern", &Self::pattern, kSearches},
        {"format", &Self::format, kSearches},
        {"minimum", &Self::bound},
        {"maximum", &Self::bound},
        {"exclusiveMinimum", &Self::bound},
        {"exclusiveMaximum", &Self::bound},
        {"multipleOf", &Self::multiple, kSearches},
        {"minItems", &Self::size},
        {"maxItems", &Self::size},
        {"prefixItems", &Self::first_items},
        {"items", &Self::items},
        {"additionalItems", &Self::additional_items},
        {"contains", &Self::contains, kCombines},
        {"uniqueItems", &Self::unique_items, kCombines},
        {"$ref", &Self::reference},
        {"$dynamicRef", &Self::reference},
        {"$recursiveRef", &Self::reference},
        {"properties", &Self::properties},
        {"patternProperties", &Self::pattern_properties},
        {"additionalProperties", &Self::additional_properties},
        {"propertyNames", &Self::property_names, kSearches},
        {"minProperties", &Self::size, kCombines},
        {"maxProperties", &Self::size},
        {"allOf", &Self::all_of},
        {"required", &Self::required},
        {"anyOf", &Self::any_of},
        {"oneOf", &Self::one_of},
        {"not", &Self::negation, kCombines},
        {"if", &Self::condition, kCombines},
        {"dependencies", &Self::dependencies, kCombines},
        {"dependentRequired", &Self::dependencies, kCombines},
        {"dependentSchemas", &Self::dependencies, kCombines},
        {"unevaluatedItems", &Self::unevaluated, kCombines},
        {"unevaluatedProperties", &Self::unevaluated, kCombines},
        {"extends", &Self::of_draft_3},
        {"disallow", &Self::of_draft_3},
        {"divisibleBy", &Self::of_draft_3},
    });
    return kKeywords;
  }

  Formula read(const Keyword& keyword, const Use& use) try {
    if (keyword.dropped_at && leniency_ >= *keyword.dropped_at) return leave_out(use.name);
    return (this->*keyword.read)(use);
  } catch (const KeywordError&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    const bool is_essential = use.name == "type" || use.name == "required" || use.name == "enum";
    if (leniency_ != Leniency::kNone && !is_essential) return leave_out(use.name);
    throw KeywordError(
        fmt::format("{} at {:.200}: {}", use.name, document_.place_of(use.schema), error.what()));
  }

  Formula leave_out(std::string_view keyword) {
    left_out_.emplace(keyword);
    return kAlways;
  }

  Formula type(const Use& use) {
    static const std::map<std::string, Count> kTypes = {
        {"null", kNull},     {"boolean", kTrue | kFalse}, {"number", kNumber}, {"integer", kNumber},
        {"string", kString}, {"array", kArray},           {"object", kObject}, {"any", kAllTypes}};
    Count types = 0;
    bool has_fractions = false;
    if (use.value.is_object()) fail("it must be a name or an array of them");
    for (const Json& name : use.value) {
      const auto known = kTypes.find(text_of(name));
      if (known == kTypes.end()) fail("'{:.40}' is no type", text_of(name));
      types |= known->second;
      has_fractions |= (known->second & kNumber) != 0 && name != "integer";
    }
    if (has_fractions || (types & kNumber) == 0) return formulas_.type(types);
    const Numerals integers = numbers_.integers();
    return formulas_.all({formulas_.type(types), numeral_claim(formulas_, integers)});
  }

  Formula one_of_values(const Use& use) {
    if (use.name == "const") return equals_one_of(formulas_, numbers_, {&use.value});
    std::vector<const Json*> values;
    for (const Json& value : list_of(use.value)) values.push_back(&value);
    return equals_one_of(formulas_, numbers_, values);
  }

  Formula text(Expr texts) { return formulas_.make({.kind = Kind::kText, .text = texts}); }

  Formula length(const Use& use) {
    const Count count = count_of(use.value);
    return text(use.name == "minLength" ? pool_.repeat(kAnyCharacter, count, kUnbounded)
                                        : pool_.repeat(kAnyCharacter, 0, count));
  }

  Formula pattern(const Use& use) { return text(names_matching(text_of(use.value))); }

  /// Validators need not check it, so it cannot be relied on to make a schema fail.
  Formula format(const Use& use) {
    const std::string_view whole = pattern_of_format(text_of(use.value));
    return whole.empty() || is_denied_ ? kAlways
                                       : text(names_matching(fmt::format("^(?:{})$", whole)));
  }

  /// In draft 4, an exclusive keyword is a boolean beside the other.
  Formula bound(const Use& use) {
    const bool is_lower = use.name.ends_with("inimum");
    const Json* flag = use.sibling(is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
    if (flag == &use.value && flag->is_boolean()) return kAlways;
    if (!use.value.is_number()) fail("it must be a number");
    if (flag == &use.value || (flag != nullptr && *flag == true)) {
      return numeral_claim(formulas_,
                           is_lower ? numbers_.above(use.value) : numbers_.below(use.value));
    }
    return numeral_claim(formulas_,
                         is_lower ? numbers_.at_least(use.value) : numbers_.at_most(use.value));
  }

  Formula multiple(const Use& use) {
    if (!use.value.is_number() || use.value <= 0) fail("it must be a number above 0");
    return numeral_claim(
        formulas_,
        numbers_.multiples_of(use.value, number_at(use.schema, "minimum", "exclusiveMinimum"),
                              number_at(use.schema, "maximum", "exclusiveMaximum")));
  }

  Formula size(const Use& use) {
    Claim claim = {.kind = use.name.ends_with("Items") ? Kind::kItemCount : Kind::kMemberCount};
    (use.name.starts_with("min") ? claim.count : claim.most) = count_of(use.value);
    return formulas_.make(std::move(claim));
  }

  Formula about_items(Kind kind, std::size_t index, const Json& schema) {
    return formulas_.make(
        {.kind = kind, .parts = {formula_of(schema)}, .index = static_cast<Count>(index)});
  }

  Formula first_items(const Use& use) {
    std::vector<Formula> parts;
    for (const Json& item : list_of(use.value)) {
      parts.push_back(about_items(Kind::kItem, parts.size(), item));
    }
    return formulas_.all(parts);
  }

  Formula items(const Use& use) {
    if (use.value.is_array()) return first_items(use);
    const Json* first = use.sibling("prefixItems");
    return about_items(Kind::kItemsFrom, first != nullptr ? first->size() : 0, use.value);
  }

  Formula additional_items(const Use& use) {
    const Json* first = use.sibling("items");
    if (first == nullptr || !first->is_array()) return kAlways;
    return about_items(Kind::kItemsFrom, first->size(), use.value);
  }

  Formula contains(const Use& use) {
    const Json* least = use.sibling("minContains");
    const Json* most = use.sibling("maxContains");
    return formulas_.make({.kind = Kind::kContains,
                           .parts = {formula_of(use.value)},
                           .count = least != nullptr ? count_of(*least) : 1,
                           .most = most != nullptr ? count_of(*most) : kUnbounded});
  }

  Formula unique_items(const Use& use) {
    check_type(use.value, Json::value_t::boolean);
    return use.value == true ? formulas_.make({.kind = Kind::kUnique}) : kAlways;
  }

  Formula reference(const Use& use) {
    const Json& target = target_of(use.schema, use.name);
    if (!target.is_object()) return formula_of(target);
    const auto [entry, is_new] = references_.try_emplace({&target, is_denied_}, kNever);
    if (is_new) {
      unread_.push_back(entry->first);
      entry->second = formulas_.declare_reference();
    }
    return entry->second;
  }

  Formula offer(Expr names) { return formulas_.make({.kind = Kind::kOffers, .text = names}); }

  Formula properties(const Use& use) {
    std::vector<Formula> parts = {formulas_.make({.kind = Kind::kListsProperties})};
    for (const auto& [name, schema] : map_of(use.value)) {
      const bool is_schema = schema.is_object() || schema.is_boolean();
      if (!is_schema && leniency_ == Leniency::kNone) fail("'{:.100}' has no schema", name);
      parts.push_back(formulas_.named(Kind::kProperty, name,
                                      {is_schema ? formula_of(schema) : leave_out(use.name)}));
      // Draft 3 had this form, and tools still use it.
      const Json* flag = find_keyword(schema, "required");
      if (flag != nullptr && *flag == true) parts.push_back(formulas_.named(Kind::kRequired, name));
    }
    return formulas_.all(parts);
  }

  Formula pattern_properties(const Use& use) {
    std::vector<Formula> parts = {formulas_.make({.kind = Kind::kListsProperties})};
    for (const auto& [pattern, schema] : map_of(use.value)) {
      const Expr names = names_matching(pattern);
      parts.push_back(offer(names));
      parts.push_back(
          formulas_.make({.kind = Kind::kMembers, .parts = {formula_of(schema)}, .text = names}));
    }
    return formulas_.all(parts);
  }

  Formula additional_properties(const Use& use) {
    return others_meet(formulas_, names_declared_in(use.schema, formulas_, *this),
                       formula_of(use.value));
  }

  Formula property_names(const Use& use) {
    return formulas_.make({.kind = Kind::kNames, .parts = {formula_of(use.value)}});
  }

  Formula all_required(const Json& names) {
    std::vector<Formula> parts;
    for (const Json& name : list_of(names)) {
      if (!name.is_string()) fail("it must hold only strings");
      parts.push_back(formulas_.named(Kind::kRequired, name));
    }
    return formulas_.all(parts);
  }

  Formula required(const Use& use) {
    return use.value.is_boolean() ? kAlways : all_required(use.value);
  }

  std::vector<Formula> branches(const Use& use) {
    if (list_of(use.value).empty()) fail("it must not be empty");
    std::vector<Formula> parts;
    for (const Json& branch : use.value) parts.push_back(formula_of(branch));
    return parts;
  }

  Formula all_of(const Use& use) {
    std::vector<Formula> parts = branches(use);
    for (std::size_t index = 0; leniency_ == Leniency::kPatterns && index < parts.size(); ++index) {
      const Json& branch = use.value[index];
      if (branch.size() == 1 && (branch.contains("anyOf") || branch.contains("oneOf"))) {
        parts[index] = leave_out("anyOf");
      }
    }
    return formulas_.all(parts);
  }

  Formula any_of(const Use& use) { return formulas_.any(branches(use)); }

  Formula one_of(const Use& use) {
    const std::vector<Formula> parts = branches(use);
    if (leniency_ >= Leniency::kCombinations) {
      return formulas_.all({leave_out(use.name), formulas_.any(parts)});
    }
    std::vector<Formula> denials;
    for (const Json& branch : use.value) denials.push_back(denial_of(branch));
    std::vector<Formula> ways;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      std::vector<Formula> others = denials;
      others[index] = kAlways;
      ways.push_back(formulas_.all({parts[index], formulas_.all(others)}));
    }
    return formulas_.any(ways);
  }

  Formula negation(const Use& use) { return denial_of(use.value); }

  Formula condition(const Use& use) {
    const auto branch = [&](const char* keyword) {
      const Json* schema = use.sibling(keyword);
      return schema != nullptr ? formula_of(*schema) : kAlways;
    };
    const Formula test = formula_of(use.value);
    const Formula then = branch("then");
    const Formula otherwise = branch("else");
    if (then == otherwise) return then;
    return formulas_.any(
        {formulas_.all({test, then}), formulas_.all({denial_of(use.value), otherwise})});
  }

  Formula dependencies(const Use& use) {
    std::vector<Formula> parts;
    for (const auto& [name, needs] : map_of(use.value)) {
      const Formula is_there = formulas_.named(Kind::kRequired, name);
      const Formula consequence = needs.is_array() ? all_required(needs) : formula_of(needs);
      parts.push_back(
          formulas_.any({formulas_.named(Kind::kProperty, name, {kNever}),
                         formulas_.all({formulas_.type(kObject), is_there, consequence})}));
    }
    return formulas_.all(parts);
  }

  Formula unevaluated(const Use& use) {
    const Types subject = use.name.ends_with("Items") ? kArray : kObject;
    return unevaluated_meet(use.schema, subject, formula_of(use.value), formulas_, *this);
  }

  Formula of_draft_3(const Use& /*use*/) {
    if (document_.has_draft_up_to(3)) fail("it is of draft 3; use a later one");
    return kAlways;
  }

  /// A branch without a `type` of its own only adds rules to its object. So the names in it may be
  /// written whichever branch holds.
  Formula names_of_branches(const Json& schema) {
    std::vector<Formula> names;
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const Json* list = find_keyword(schema, keyword);
      if (list == nullptr) continue;
      for (const Json& branch : *list) {
        if (!branch.contains("type")) add_names(branch, names);
      }
    }
    for (const char* keyword : {"not", "if", "then", "else"}) {
      if (const Json* branch = find_keyword(schema, keyword)) add_names(*branch, names);
    }
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      const Json* map = find_keyword(schema, keyword);
      if (map == nullptr) continue;
      for (const Json& needs : *map) add_names(needs, names);
    }
    return formulas_.all(names);
  }

  /// Takes a schema or a list of names.
  void add_names(const Json& branch, std::vector<Formula>& names) {
    const auto add = [&](const Json& name) {
      if (name.is_string()) names.push_back(formulas_.named(Kind::kDeclares, name));
    };
    if (branch.is_array()) std::ranges::for_each(branch, add);
    if (const Json* map = find_keyword(branch, "properties"); map != nullptr && map->is_object()) {
      for (const auto& entry : map->items()) add(entry.key());
    }
    if (const Json* list = find_keyword(branch, "required")) std::ranges::for_each(*list, add);
  }

  Formulas& formulas_;
  Expressions& pool_;
  Numbers numbers_;
  Document document_;
  Leniency leniency_;
  std::set<std::string> left_out_;
  bool is_denied_ = false;
  std::map<Place, Formula> read_;
  std::map<Place, Formula> references_;
  std::vector<Place> unread_;
  std::map<std::string, Expr> patterns_;
};

}  // namespace

Reading read_keywords(Formulas& formulas, const Json& schema, Leniency leniency) {
  return KeywordReader(formulas, schema, leniency).read_all(schema);
}

}  // namespace sailfin::grammar
