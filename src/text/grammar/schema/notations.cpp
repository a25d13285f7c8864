#include "text/grammar/schema/notations.h"

#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "text/grammar/schema/distinct.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/syntax/regex.h"

namespace sailfin::grammar {
namespace {

/// Over code points.
Expr text_free_of(Expressions& pool, std::vector<std::string> texts,
                  std::initializer_list<std::string_view> more = {}) {
  texts.insert(texts.end(), more.begin(), more.end());
  std::vector<Expr> markers;
  markers.reserve(texts.size());
  for (const std::string& text : texts) markers.push_back(pool.characters_of(text));
  return pool.complement(pool.sequence({kAnyText, pool.either(std::move(markers)), kAnyText}));
}

Expr spaces_of(Expressions& pool, const SchemaOptions& options) {
  return pool.repeat(pool.one_of(SymbolSet::of(" \t\n\r")), 0, options.most_spaces);
}

/// For strings without quotes. A reader takes one that looks like another type of the schema for
/// that type, so it may look so only if every such value is valid.
Expr unmistakable_texts(Shapes& shapes, Formula formula) {
  Formulas& formulas = shapes.formulas();
  Expressions& pool = formulas.pool();
  const Expr texts = shapes.scalars(formula, kString);
  if (texts == kNothing) return texts;
  std::vector<Expr> mistakable;
  const auto consider = [&](Formula kind, std::string_view look) {
    if (shapes.may_hold(formulas.all({kind, formula})) &&
        shapes.may_hold(formulas.all({kind, formulas.negation(formula)}))) {
      mistakable.push_back(
          regex_match(pool, fmt::format(R"([ \t\r\n]*({})[ \t\r\n]*)", look), "s"));
    }
  };
  const Formula numbers = formulas.type(kNumber);
  const Formula integers = shapes.integers();
  consider(formulas.all({numbers, integers}), R"(-?(0|[1-9]\d*))");
  consider(formulas.all({numbers, formulas.negation(integers)}), R"(-?\d+[.eE][-+eE\d]+)");
  consider(formulas.type(kArray), R"(\[.*\])");
  consider(formulas.type(kObject), R"(\{.*\})");
  return pool.without(texts, pool.either(std::move(mistakable)));
}

/// `json`, or Python's word for a null or a boolean, as templates print those.
Expr json_or_python_words(Shapes& shapes, Formula formula, Expr json) {
  Expressions& pool = shapes.formulas().pool();
  std::vector<Expr> ways = {json};
  for (const auto& [type, word] : {std::pair(kNull, "None"), {kTrue, "True"}, {kFalse, "False"}}) {
    if (shapes.scalars(formula, type) != kNothing) ways.push_back(pool.bytes_of(word));
  }
  return pool.either(std::move(ways));
}

/// The bytes of those texts that also match the pattern.
Expr utf8(Expressions& pool, Expr text, std::string_view pattern) {
  return pool.spelled(pool.both({text, regex_match(pool, pattern, "s")}), Spelling::kUtf8);
}

/// A key that needs no quotes in the calls of Gemma 4 or Python.
constexpr std::string_view kBareKey = R"([^\s:=,{}\[\]()<"']+)";

class JsonNotation final : public Notation {
 public:
  JsonNotation(Shapes& shapes, Expr spaces, Expr allowed_text)
      : Notation(shapes), spaces_(spaces), allowed_text_(allowed_text) {}

 private:
  Expr then_spaces(std::string_view mark) { return pool_.concat(pool_.bytes_of(mark), spaces_); }

  Punctuation punctuation(Types type) override {
    const bool is_array = type == kArray;
    return {then_spaces(is_array ? "[" : "{"), then_spaces(","),
            pool_.bytes_of(is_array ? "]" : "}")};
  }

  Expr string(Expr text) override {
    const Expr quote = pool_.bytes_of("\"");
    return pool_.sequence(
        {quote, pool_.spelled(pool_.both({text, allowed_text_}), Spelling::kJson), quote});
  }

  Expr item(Formula formula) override { return pool_.concat(value(formula), spaces_); }

  Expr member(Expr names, const Claim* /*named*/, Formula formula) override {
    return pool_.sequence({string(names), spaces_, then_spaces(":"), item(formula)});
  }

  Expr unique_items(const Shape& shape) override {
    // Each value then has few numerals, which can all be left out.
    const Formula comparable = shapes_.comparable_numbers();
    UniqueItems array = {.least = shape.least, .most = shape.most, .spaces = spaces_};
    for (Count index = 0; index <= shape.first_items.size(); ++index) {
      const Formula item = shapes_.formulas().all({shape.item(index), comparable});
      if (!shapes_.may_hold(item)) array.most = std::min(array.most, index);
      array.items.push_back(value(item));
    }
    return pool_.either({shape.least == 0 ? pool_.bytes_of("]") : kNothing,
                         array.most > 0 ? unique_json_items(pool_, std::move(array)) : kNothing});
  }

  Expr distinct_members(const std::vector<Shape::Extras>& kinds, Count count) override {
    DistinctMembers members = {.count = count, .spaces = spaces_};
    for (const auto& [names, formula] : kinds) {
      members.kinds.push_back(
          {pool_.both({names, allowed_text_}), pool_.concat(spaces_, item(formula))});
    }
    return distinct_json_members(pool_, std::move(members));
  }

  Expr spaces_;
  Expr allowed_text_;
};

/// Qwen's <parameter=NAME> VALUE </parameter>, for one object. A string stands as it is, and all
/// else as JSON. A reader drops one line break at each end of a value, unless it is MiniMax-M2's
/// <parameter name="NAME">.
class ParameterNotation final : public Notation {
 public:
  ParameterNotation(Shapes& shapes, const SchemaOptions& options)
      : Notation(shapes),
        is_qwen_(options.style == "qwen_xml"),
        start_(is_qwen_ ? "<parameter=" : "<parameter name="),
        spaces_(spaces_of(pool_, options)),
        allowed_text_(text_free_of(pool_, options.excluded,
                                   {kEnd, start_, is_qwen_ ? "</function>" : "</invoke>"})),
        json_(shapes, spaces_, allowed_text_) {}

  void finish() override {
    Notation::finish();
    json_.finish();
  }

 private:
  static constexpr std::string_view kEnd = "</parameter>";

  Punctuation punctuation(Types /*type*/) override { return {.open = spaces_}; }

  Expr string(Expr text) override {
    const Expr allowed = pool_.both({text, allowed_text_});
    if (!is_qwen_) return pool_.spelled(allowed, Spelling::kUtf8);
    const Expr line_break = pool_.bytes_of("\n");
    return pool_.either({pool_.sequence({line_break, utf8(pool_, allowed, ".*"), line_break}),
                         utf8(pool_, allowed, R"((?!\n|.*\n$).*)")});
  }

  Expr item(Formula formula) override {
    Formulas& formulas = shapes_.formulas();
    const Expr json = json_.value(formulas.all({formula, formulas.type(kAllTypes & ~kString)}));
    return pool_.either(
        {string(unmistakable_texts(shapes_, formula)),
         pool_.sequence({spaces_, json_or_python_words(shapes_, formula, json), spaces_})});
  }

  Expr member(Expr names, const Claim* /*named*/, Formula formula) override {
    const Expr quote = is_qwen_ ? kEmpty : pool_.bytes_of("\"");
    return pool_.sequence({pool_.bytes_of(start_), quote, utf8(pool_, names, R"([^<>\n]+)"), quote,
                           pool_.bytes_of(">"), item(formula), pool_.bytes_of(kEnd), spaces_});
  }

  bool is_qwen_;
  std::string_view start_;
  Expr spaces_;
  Expr allowed_text_;
  JsonNotation json_;
};

/// Python's NAME=VALUE, NAME=VALUE, for one object. The values are JSON.
class KeywordNotation final : public Notation {
 public:
  KeywordNotation(Shapes& shapes, const SchemaOptions& options)
      : Notation(shapes),
        spaces_(spaces_of(pool_, options)),
        json_(shapes, spaces_, text_free_of(pool_, options.excluded)) {}

  void finish() override {
    Notation::finish();
    json_.finish();
  }

 private:
  Punctuation punctuation(Types /*type*/) override {
    return {.separator = pool_.concat(pool_.bytes_of(","), spaces_)};
  }

  Expr string(Expr text) override {
    const Expr quote = pool_.bytes_of("\"");
    return pool_.sequence({quote, pool_.spelled(text, Spelling::kJson), quote});
  }

  Expr item(Formula formula) override {
    return json_or_python_words(shapes_, formula, json_.value(formula));
  }

  Expr member(Expr names, const Claim* /*named*/, Formula formula) override {
    return pool_.sequence({pool_.either({utf8(pool_, names, kBareKey), string(names)}),
                           pool_.bytes_of("="), item(formula)});
  }

  Expr spaces_;
  JsonNotation json_;
};

/// Gemma 4's {NAME:VALUE}, which is JSON with no white space and with other strings.
class GemmaNotation final : public Notation {
 public:
  GemmaNotation(Shapes& shapes, const SchemaOptions& options)
      : Notation(shapes), allowed_text_(text_free_of(pool_, options.excluded, {kQuote})) {}

 private:
  static constexpr std::string_view kQuote = "<|\"|>";

  Punctuation punctuation(Types type) override {
    const bool is_array = type == kArray;
    return {pool_.bytes_of(is_array ? "[" : "{"), pool_.bytes_of(","),
            pool_.bytes_of(is_array ? "]" : "}")};
  }

  Expr string(Expr text) override {
    const Expr quote = pool_.bytes_of(kQuote);
    return pool_.sequence(
        {quote, pool_.spelled(pool_.both({text, allowed_text_}), Spelling::kUtf8), quote});
  }

  Expr item(Formula formula) override {
    return json_or_python_words(shapes_, formula, value(formula));
  }

  Expr member(Expr names, const Claim* /*named*/, Formula formula) override {
    return pool_.sequence({pool_.either({utf8(pool_, names, kBareKey), string(names)}),
                           pool_.bytes_of(":"), item(formula)});
  }

  bool sorts_members() const override { return true; }

  Expr allowed_text_;
};

/// MiniMax-M3's <NAME>VALUE</NAME> at every level, with a mark before each tag. The items of an
/// array are named "item".
class ElementNotation final : public Notation {
 public:
  ElementNotation(Shapes& shapes, const SchemaOptions& options)
      : Notation(shapes), allowed_text_(text_free_of(pool_, options.excluded, {kMark})) {}

 private:
  static constexpr std::string_view kMark = "]<]minimax[>[";

  static Expr tag(Expressions& pool, std::string_view name, bool closes) {
    return pool.bytes_of(fmt::format("{}<{}{}>", kMark, closes ? "/" : "", name));
  }

  Expr element(std::string_view name, Formula formula) {
    return pool_.sequence({tag(pool_, name, false), value(formula), tag(pool_, name, true)});
  }

  Punctuation punctuation(Types /*type*/) override { return {}; }

  Expr string(Expr text) override {
    return pool_.spelled(pool_.both({text, allowed_text_}), Spelling::kUtf8);
  }

  Expr texts_of(Formula formula) override { return unmistakable_texts(shapes_, formula); }
  Expr item(Formula formula) override { return element("item", formula); }

  Expr member(Expr names, const Claim* named, Formula formula) override {
    if (named != nullptr) return element(named->name, formula);
    const Expr name = pool_.both({names, regex_match(pool_, "[^/<>][^<>]*")});
    const Expr rest = pool_.pause([&pool = pool_, inner = value(formula)](std::string_view reply) {
      reply.remove_suffix(1);
      const Expr end = tag(pool, reply.substr(reply.rfind('<') + 1), true);
      return pool.is_live(inner) ? pool.concat(inner, end) : kNothing;
    });
    return pool_.sequence({pool_.bytes_of(fmt::format("{}<", kMark)),
                           pool_.spelled(name, Spelling::kUtf8), pool_.bytes_of(">"), rest});
  }

  Expr allowed_text_;
};

}  // namespace

Expr write_in_style(Formulas& formulas, Formula formula, const SchemaOptions& options) {
  Expressions& pool = formulas.pool();
  Shapes shapes(formulas);
  if (options.style == "json") {
    JsonNotation json(shapes, spaces_of(pool, options), text_free_of(pool, options.excluded));
    const Expr whole = json.value(formula);
    json.finish();
    return whole;
  }
  if (options.style == "qwen_xml" || options.style == "minimax_xml") {
    return ParameterNotation(shapes, options).arguments(formula);
  }
  if (options.style == "python") return KeywordNotation(shapes, options).arguments(formula);
  if (options.style == "gemma4") return GemmaNotation(shapes, options).arguments(formula);
  if (options.style == "minimax_m3_xml") return ElementNotation(shapes, options).arguments(formula);
  fail(
      "the style '{:.40}' is not supported; use json, gemma4, minimax_xml, minimax_m3_xml, python "
      "or qwen_xml",
      options.style);
}

}  // namespace sailfin::grammar
