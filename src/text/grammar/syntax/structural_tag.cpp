#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/json_field.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/free_text.h"
#include "text/grammar/syntax/grammars.h"
#include "text/grammar/syntax/regex.h"

namespace sailfin::grammar {
namespace {

struct FormatType {
  std::string_view name;
  /// Beside `type`. Any other may hold the very thing that was to be enforced.
  std::string_view keys;
};

constexpr auto kFormatTypes = std::to_array<FormatType>({
    {"const_string", "value"},
    {"json_schema", "json_schema any_order max_whitespace_cnt excludes tool strict style"},
    {"qwen_xml_parameter", "json_schema any_order max_whitespace_cnt excludes tool strict"},
    {"regex", "pattern"},
    {"grammar", "grammar syntax"},
    {"any_text", "excludes max_chars max_tokens"},
    {"sequence", "elements"},
    {"or", "elements"},
    {"optional", "content"},
    {"plus", "content"},
    {"star", "content"},
    {"repeat", "content min max"},
    {"tag", "begin content end"},
    {"tags_with_separator", "tags separator at_least_one stop_after_first"},
    {"triggered_tags", "tags triggers excludes at_least_one stop_after_first"},
    {"token_triggered_tags", "tags trigger_tokens exclude_tokens at_least_one stop_after_first"},
    {"dispatch", "rules excludes loop"},
    {"token_dispatch", "rules exclude_tokens loop"},
    {"token", "token"},
    {"exclude_token", "exclude_tokens"},
    {"any_tokens", "exclude_tokens max_tokens"},
});

void check_keys(const JsonField& format, std::string_view type) {
  const auto* known = std::ranges::find(kFormatTypes, type, &FormatType::name);
  if (known == kFormatTypes.end()) fail("a format has the unknown type '{:.40}'", type);
  if (const auto key = format.unknown_key({"type", known->keys})) {
    format[*key].refuse(fmt::format("in a format of type {} is unknown", type));
  }
}

/// -1 is the same as none.
std::optional<Count> count_of(const JsonField& field) {
  if (!field.is_present()) return std::nullopt;
  const Json& value = field.json();
  if (value.is_number_unsigned()) {
    return std::min<std::uint64_t>(value.get<std::uint64_t>(), kUnbounded - 1);
  }
  field.require(whole_number(value) == -1, "a count");
  return std::nullopt;
}

std::vector<std::string> texts_of(const JsonField& list) {
  std::vector<std::string> texts;
  for (const JsonField& item : list.items()) texts.push_back(item.text());
  return texts;
}

std::vector<std::string> excludes_of(const JsonField& format) {
  return format["excludes"].is_present() ? texts_of(format["excludes"])
                                         : std::vector<std::string>();
}

/// Of a tag's `begin` or `end` that is a format, whose type may be left out.
JsonField token_in(const JsonField& marker) {
  if (const JsonField type = marker["type"]; type.is_present())
    type.require(type.is_text(), "a string");
  return marker["token"];
}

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
    if (!tag.is_object()) fail("a structural tag must be an object");
    const Expr whole = read(JsonField(tag)["format"], {});
    return {whole, std::move(tools_)};
  }

 private:
  Expr read(const JsonField& format, const Ends& ends) {
    const std::string& type = format["type"].text();
    check_keys(format, type);
    if (type == "const_string") return pool_.bytes_of(format["value"].text());
    if (type == "json_schema") return schema(format, format.text("style").value_or("json"));
    if (type == "qwen_xml_parameter") return schema(format, "qwen_xml");
    if (type == "regex") {
      return pool_.spelled(regex_match(pool_, format["pattern"].text()), Spelling::kUtf8);
    }
    if (type == "grammar") return grammar(format);
    if (type == "any_text") return any_text(format, ends);
    if (type == "sequence") return pool_.sequence(elements(format, ends));
    if (type == "or") return pool_.either(elements(format, ends));
    if (type == "optional") return repeated(format, ends, 0, 1);
    if (type == "plus") return repeated(format, ends, 1, kUnbounded);
    if (type == "star") return repeated(format, ends, 0, kUnbounded);
    if (type == "repeat") {
      return repeated(format, ends, count_of(format["min"]).value_or(0),
                      count_of(format["max"]).value_or(kUnbounded));
    }
    if (type == "tag") return whole(tag(format));
    if (type == "tags_with_separator") return separated(format);
    if (type == "triggered_tags" || type == "token_triggered_tags") return triggered(format, ends);
    if (type == "dispatch" || type == "token_dispatch") return dispatched(format, ends);
    if (type == "token") return pool_.one_of(token(format["token"]));
    if (type == "exclude_token") return free_token(format, ends, {});
    // The one type that is left is any_tokens.
    return pool_.repeat(free_token(format, ends, {}), 0,
                        count_of(format["max_tokens"]).value_or(kUnbounded));
  }

  Expr schema(const JsonField& format, const std::string& style) {
    if (format.boolean("any_order").value_or(false)) format["any_order"].refuse("is not supported");
    const SchemaOptions options = {
        .style = style,
        .most_spaces = count_of(format["max_whitespace_cnt"]).value_or(kMostSpaces),
        .excluded = excludes_of(format),
        .tool = format.text("tool").value_or(""),
        .is_strict = format.boolean("strict").value_or(true)};
    const Expr value = read_schema(pool_, format["json_schema"].json(), options);
    if (!options.tool.empty()) tools_.emplace_back(options.tool, value);
    return value;
  }

  Expr grammar(const JsonField& format) {
    const std::string source = format["grammar"].text();
    const std::string syntax = format.text("syntax").value_or(is_ebnf(source) ? "ebnf" : "lark");
    if (syntax != "ebnf" && syntax != "lark") format["syntax"].refuse("must be ebnf or lark");
    return (syntax == "ebnf" ? read_ebnf : read_lark)(pool_, vocabulary_, source);
  }

  Expr excluded_text(const JsonField& format, const Ends& ends) {
    return pool_.either({markers_of(pool_, excludes_of(format)), ends.text});
  }

  Expr any_text(const JsonField& format, const Ends& ends) {
    Expr text = text_without(pool_, excluded_text(format, ends));
    if (const auto most = count_of(format["max_chars"]))
      text = at_most_characters(pool_, text, *most);
    if (const auto most = count_of(format["max_tokens"])) text = pool_.token_budget(text, *most);
    return text;
  }

  std::vector<Expr> elements(const JsonField& format, const Ends& ends) {
    std::vector<Expr> parts;
    for (const JsonField& element : format["elements"].items())
      parts.push_back(read(element, ends));
    return parts;
  }

  Expr repeated(const JsonField& format, const Ends& ends, Count least, Count most) {
    return pool_.repeat(read(format["content"], ends), least, most);
  }

  SymbolSet token(const JsonField& field) {
    if (const Json& id = field.json(); id.is_number_integer())
      return {vocabulary_.numbered(id, id)};
    field.require(field.is_text(), "a token's id or a string");
    pool_.spend(vocabulary_.size() / Vocabulary::kTokensPerStep);
    return vocabulary_.named(field.text());
  }

  SymbolSet tokens(const std::vector<JsonField>& fields) {
    std::vector<SymbolRange> ranges;
    for (const JsonField& field : fields) {
      const SymbolSet one = token(field);
      ranges.insert(ranges.end(), one.ranges().begin(), one.ranges().end());
    }
    return SymbolSet(std::move(ranges));
  }

  Expr free_token(const JsonField& format, const Ends& ends, const SymbolSet& triggers) {
    const JsonField list = format["exclude_tokens"];
    const SymbolSet excluded = list.is_present() ? tokens(list.items()) : SymbolSet();
    return pool_.one_of(vocabulary_.any_token() - excluded - ends.tokens - triggers);
  }

  Tag tag(const JsonField& format) {
    Tag tag;
    if (const JsonField begin = format["begin"]; begin.is_object()) {
      tag.token = token(token_in(begin));
    } else {
      tag.text = begin.text();
    }
    Ends ends;
    std::vector<Expr> ways;
    if (const JsonField end = format["end"]; end.is_object()) {
      ends.tokens = token(token_in(end));
      ways = {pool_.one_of(ends.tokens)};
    } else {
      std::vector texts = end.is_array() ? texts_of(end) : std::vector{end.text()};
      if (std::erase(texts, "") > 0) ways.push_back(kEmpty);
      ways.push_back(ends.text = markers_of(pool_, texts));
    }
    tag.rest = pool_.concat(read(format["content"], ends), pool_.either(std::move(ways)));
    return tag;
  }

  std::vector<Tag> tags(const JsonField& format) {
    std::vector<Tag> all;
    for (const JsonField& item : format["tags"].items()) {
      // Here the type may be left out.
      if (item.text("type").value_or("tag") != "tag") format["tags"].refuse("must hold only tags");
      check_keys(item, "tag");
      all.push_back(tag(item));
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

  Expr separated(const JsonField& format) {
    const Expr tag = any_of(tags(format));
    const Expr more = pool_.star(pool_.concat(pool_.bytes_of(format["separator"].text()), tag));
    const Expr some =
        pool_.concat(tag, format.boolean("stop_after_first").value_or(false) ? kEmpty : more);
    return format.boolean("at_least_one").value_or(false) ? some : pool_.optional(some);
  }

  std::vector<Trigger> text_triggers(const JsonField& format, const std::vector<Tag>& tags) {
    const std::vector<std::string> texts = texts_of(format["triggers"]);
    std::vector<std::vector<Expr>> bodies(texts.size());
    for (const Tag& tag : tags) {
      pool_.spend(texts.size());
      const auto trigger = std::ranges::find_if(
          texts, [&](const std::string& text) { return tag.text.starts_with(text); });
      if (trigger == texts.end()) format["tags"].refuse("must each begin with a trigger");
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

  Expr triggered(const JsonField& format, const Ends& ends) {
    const std::vector<Tag> all = tags(format);
    const bool loops = !format.boolean("stop_after_first").value_or(false);
    Expr free = kNothing;
    if (format["type"].text() == "triggered_tags") {
      free = dispatch_text(pool_, text_triggers(format, all), excluded_text(format, ends), loops);
    } else {
      const SymbolSet markers = tokens(format["trigger_tokens"].items());
      std::vector<Trigger> triggers;
      for (const Tag& tag : all) {
        if ((tag.token & markers).empty()) format["tags"].refuse("must each begin with a trigger");
        triggers.push_back({pool_.one_of(tag.token), tag.rest});
      }
      free = dispatch_tokens(pool_, triggers, free_token(format, ends, markers), loops);
    }
    return format.boolean("at_least_one").value_or(false)
               ? pool_.concat(any_of(all), loops ? free : kEmpty)
               : free;
  }

  Expr dispatched(const JsonField& format, const Ends& ends) {
    const bool is_text = format["type"].text() == "dispatch";
    std::vector<Trigger> triggers;
    std::vector<JsonField> markers;
    for (const JsonField& rule : format["rules"].items()) {
      rule.require(rule.is_array() && rule.size() == 2, "a pair of a trigger and a format");
      markers.push_back(rule[0]);
      triggers.push_back(
          {is_text ? markers_of(pool_, {rule[0].text()}) : pool_.one_of(token(rule[0])),
           read(rule[1], {})});
    }
    const bool loops = format.boolean("loop").value_or(true);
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
