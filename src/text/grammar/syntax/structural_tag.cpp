#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "core/error.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/free_text.h"
#include "text/grammar/syntax/grammars.h"
#include "text/grammar/syntax/regex.h"

namespace sailfin::grammar {
namespace {

/// One format's fields. It notes which were asked for, so that no other goes unnoticed.
class Format {
 public:
  /// Within a list of tags, the type may be left out.
  explicit Format(const Json& fields, std::string_view usual_type = "") : fields_(fields) {
    if (!fields.is_object()) fail("a format must be an object");
    type_ = usual_type.empty() || find("type") != nullptr ? text("type") : usual_type;
  }

  const std::string& type() const { return type_; }

  const Json* find(std::string_view key) {
    asked_.insert(key);
    const auto found = fields_.find(key);
    return found == fields_.end() || found->is_null() ? nullptr : &*found;
  }

  const Json& get(std::string_view key) {
    const Json* value = find(key);
    if (value == nullptr) refuse(key, "is required");
    return *value;
  }

  std::string text(std::string_view key) {
    if (!get(key).is_string()) refuse(key, "must be a string");
    return get(key);
  }

  std::string text(std::string_view key, const char* fallback) {
    return find(key) != nullptr ? text(key) : fallback;
  }

  bool flag(std::string_view key, bool fallback = false) {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) refuse(key, "must be a boolean");
    return value != nullptr ? value->get<bool>() : fallback;
  }

  /// -1 is the same as none.
  std::optional<Count> count(std::string_view key) {
    const Json* value = find(key);
    if (value == nullptr || (value->is_number_integer() && *value == -1)) return std::nullopt;
    if (!value->is_number_unsigned()) refuse(key, "must be a count");
    return std::min<std::uint64_t>(value->get<std::uint64_t>(), kUnbounded - 1);
  }

  const Json& list(std::string_view key, bool is_required = true) {
    static const Json kNone = Json::array();
    if (!is_required && find(key) == nullptr) return kNone;
    if (!get(key).is_array()) refuse(key, "must be an array");
    return get(key);
  }

  std::vector<std::string> texts(std::string_view key, bool is_required = false) {
    const Json& values = list(key, is_required);
    if (!std::ranges::all_of(values, &Json::is_string)) refuse(key, "must hold only strings");
    return values;
  }

  void refuse_the_rest() const {
    for (const auto& [key, value] : fields_.items()) {
      if (!asked_.contains(key) && !value.is_null()) refuse(key, "is unknown");
    }
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view fault) const {
    fail("{:.40} in a format{}{:.40} {}", key, type_.empty() ? "" : " of type ", type_, fault);
  }

 private:
  const Json& fields_;
  std::string type_;
  std::set<std::string_view> asked_;
};

/// What ends the nearest tag around a format. Free text and free tokens stop there.
struct Ends {
  Expr text = kNothing;
  SymbolSet tokens;
};

struct Tag {
  /// One of these begins it.
  std::string text;
  SymbolSet token;
  /// The content and the end.
  Expr rest = kNothing;
};

class TagReader {
 public:
  TagReader(Expressions& pool, const Vocabulary& vocabulary)
      : pool_(pool), vocabulary_(vocabulary) {}

  StructuralTag read(const Json& tag) {
    const Expr whole = read(Format(tag, "structural_tag").get("format"), {});
    return {whole, std::move(tools_)};
  }

 private:
  Expr read(const Json& fields, const Ends& ends) {
    Format format(fields);
    const Expr expr = expr_of(format, ends);
    format.refuse_the_rest();
    return expr;
  }

  Expr expr_of(Format& format, const Ends& ends) {
    const std::string& type = format.type();
    if (type == "const_string") return pool_.bytes_of(format.text("value"));
    if (type == "json_schema") return schema(format, format.text("style", "json"));
    if (type == "qwen_xml_parameter") return schema(format, "qwen_xml");
    if (type == "regex") {
      return pool_.spelled(regex_match(pool_, format.text("pattern")), Spelling::kUtf8);
    }
    if (type == "grammar") return grammar(format);
    if (type == "any_text") return any_text(format, ends);
    if (type == "sequence") return pool_.sequence(elements(format, ends));
    if (type == "or") return pool_.either(elements(format, ends));
    if (type == "optional") return repeated(format, ends, 0, 1);
    if (type == "plus") return repeated(format, ends, 1, kUnbounded);
    if (type == "star") return repeated(format, ends, 0, kUnbounded);
    if (type == "repeat") {
      return repeated(format, ends, format.count("min").value_or(0),
                      format.count("max").value_or(kUnbounded));
    }
    if (type == "tag") return whole(tag(format));
    if (type == "tags_with_separator") return separated(format);
    if (type == "triggered_tags" || type == "token_triggered_tags") return triggered(format, ends);
    if (type == "dispatch" || type == "token_dispatch") return dispatched(format, ends);
    if (type == "token") return pool_.one_of(token(format.get("token")));
    if (type == "exclude_token") return free_token(format, ends, {});
    if (type == "any_tokens") {
      return pool_.repeat(free_token(format, ends, {}), 0,
                          format.count("max_tokens").value_or(kUnbounded));
    }
    fail("a format has the unknown type '{:.40}'", type);
  }

  Expr schema(Format& format, const std::string& style) {
    if (format.flag("any_order")) format.refuse("any_order", "is not supported");
    const SchemaOptions options = {
        .style = style,
        .most_spaces = format.count("max_whitespace_cnt").value_or(kMostSpaces),
        .excluded = format.texts("excludes"),
        .tool = format.text("tool", ""),
        .is_strict = format.flag("strict", true)};
    const Expr value = read_schema(pool_, format.get("json_schema"), options);
    if (!options.tool.empty()) tools_.emplace_back(options.tool, value);
    return value;
  }

  Expr grammar(Format& format) {
    const std::string source = format.text("grammar");
    const std::string syntax = format.text("syntax", is_ebnf(source) ? "ebnf" : "lark");
    if (syntax != "ebnf" && syntax != "lark") format.refuse("syntax", "must be ebnf or lark");
    return (syntax == "ebnf" ? read_ebnf : read_lark)(pool_, vocabulary_, source);
  }

  Expr excluded_text(Format& format, const Ends& ends) {
    return pool_.either({markers_of(pool_, format.texts("excludes")), ends.text});
  }

  Expr any_text(Format& format, const Ends& ends) {
    Expr text = text_without(pool_, excluded_text(format, ends));
    if (const auto most = format.count("max_chars")) text = at_most_characters(pool_, text, *most);
    if (const auto most = format.count("max_tokens")) text = pool_.token_budget(text, *most);
    return text;
  }

  std::vector<Expr> elements(Format& format, const Ends& ends) {
    std::vector<Expr> parts;
    for (const Json& element : format.list("elements")) parts.push_back(read(element, ends));
    return parts;
  }

  Expr repeated(Format& format, const Ends& ends, Count least, Count most) {
    return pool_.repeat(read(format.get("content"), ends), least, most);
  }

  SymbolSet token(const Json& value) {
    if (value.is_number_integer()) return {vocabulary_.numbered(value, value)};
    if (!value.is_string()) fail("a token must be an id or a string");
    pool_.spend(vocabulary_.size() / Vocabulary::kTokensPerStep);
    return vocabulary_.named(value.get_ref<const std::string&>());
  }

  SymbolSet tokens(const Json& values) {
    std::vector<SymbolRange> ranges;
    for (const Json& value : values) {
      const SymbolSet one = token(value);
      ranges.insert(ranges.end(), one.ranges().begin(), one.ranges().end());
    }
    return SymbolSet(std::move(ranges));
  }

  Expr free_token(Format& format, const Ends& ends, const SymbolSet& triggers) {
    const SymbolSet excluded = tokens(format.list("exclude_tokens", /*is_required=*/false));
    return pool_.one_of(vocabulary_.any_token() - excluded - ends.tokens - triggers);
  }

  Tag tag(Format& format) {
    Tag tag;
    if (format.get("begin").is_object()) {
      tag.token = token(Format(format.get("begin"), "token").get("token"));
    } else {
      tag.text = format.text("begin");
    }
    Ends ends;
    std::vector<Expr> ways;
    if (const Json& end = format.get("end"); end.is_object()) {
      ends.tokens = token(Format(end, "token").get("token"));
      ways = {pool_.one_of(ends.tokens)};
    } else {
      std::vector texts = end.is_array() ? format.texts("end") : std::vector{format.text("end")};
      if (std::erase(texts, "") > 0) ways.push_back(kEmpty);
      ways.push_back(ends.text = markers_of(pool_, texts));
    }
    tag.rest = pool_.concat(read(format.get("content"), ends), pool_.either(std::move(ways)));
    return tag;
  }

  std::vector<Tag> tags(Format& format) {
    std::vector<Tag> all;
    for (const Json& fields : format.list("tags")) {
      Format inner(fields, "tag");
      if (inner.type() != "tag") format.refuse("tags", "must hold only tags");
      all.push_back(tag(inner));
      inner.refuse_the_rest();
    }
    return all;
  }

  Expr whole(const Tag& tag) {
    return pool_.concat(tag.token.empty() ? pool_.bytes_of(tag.text) : pool_.one_of(tag.token),
                        tag.rest);
  }

  Expr any_of(const std::vector<Tag>& tags) {
    std::vector<Expr> ways;
    ways.reserve(tags.size());
    for (const Tag& tag : tags) ways.push_back(whole(tag));
    return pool_.either(std::move(ways));
  }

  Expr separated(Format& format) {
    const Expr tag = any_of(tags(format));
    const Expr more = pool_.star(pool_.concat(pool_.bytes_of(format.text("separator")), tag));
    const Expr some = pool_.concat(tag, format.flag("stop_after_first") ? kEmpty : more);
    return format.flag("at_least_one") ? some : pool_.optional(some);
  }

  std::vector<Trigger> text_triggers(Format& format, const std::vector<Tag>& tags) {
    const std::vector<std::string> texts = format.texts("triggers", /*is_required=*/true);
    std::vector<std::vector<Expr>> bodies(texts.size());
    for (const Tag& tag : tags) {
      pool_.spend(texts.size());
      const auto trigger = std::ranges::find_if(
          texts, [&](const std::string& text) { return tag.text.starts_with(text); });
      if (trigger == texts.end()) format.refuse("tags", "must each begin with a trigger");
      bodies[trigger - texts.begin()].push_back(
          pool_.concat(pool_.bytes_of(tag.text.substr(trigger->size())), tag.rest));
    }
    std::vector<Trigger> triggers;
    triggers.reserve(texts.size());
    for (std::size_t index = 0; index < texts.size(); ++index) {
      triggers.push_back({markers_of(pool_, {texts[index]}), pool_.either(bodies[index])});
    }
    return triggers;
  }

  Expr triggered(Format& format, const Ends& ends) {
    const std::vector<Tag> all = tags(format);
    const bool loops = !format.flag("stop_after_first");
    Expr free = kNothing;
    if (format.type() == "triggered_tags") {
      free = dispatch_text(pool_, text_triggers(format, all), excluded_text(format, ends), loops);
    } else {
      const SymbolSet markers = tokens(format.list("trigger_tokens"));
      std::vector<Trigger> triggers;
      for (const Tag& tag : all) {
        if ((tag.token & markers).empty()) format.refuse("tags", "must each begin with a trigger");
        triggers.push_back({pool_.one_of(tag.token), tag.rest});
      }
      free = dispatch_tokens(pool_, triggers, free_token(format, ends, markers), loops);
    }
    return format.flag("at_least_one") ? pool_.concat(any_of(all), loops ? free : kEmpty) : free;
  }

  Expr dispatched(Format& format, const Ends& ends) {
    const bool is_text = format.type() == "dispatch";
    std::vector<Trigger> triggers;
    Json markers = Json::array();
    for (const Json& rule : format.list("rules")) {
      if (!rule.is_array() || rule.size() != 2 || (is_text && !rule[0].is_string())) {
        format.refuse("rules", "must hold pairs of a trigger and a format");
      }
      markers.push_back(rule[0]);
      triggers.push_back(
          {is_text ? markers_of(pool_, {rule[0].get<std::string>()}) : pool_.one_of(token(rule[0])),
           read(rule[1], {})});
    }
    const bool loops = format.flag("loop", true);
    if (is_text) return dispatch_text(pool_, triggers, excluded_text(format, ends), loops);
    return dispatch_tokens(pool_, triggers, free_token(format, ends, tokens(markers)), loops);
  }

  Expressions& pool_;
  const Vocabulary& vocabulary_;
  std::vector<std::pair<std::string, Expr>> tools_;
};

}  // namespace

StructuralTag read_structural_tag(Expressions& pool, const Vocabulary& vocabulary,
                                  const Json& tag) {
  return TagReader(pool, vocabulary).read(tag);
}

}  // namespace sailfin::grammar
