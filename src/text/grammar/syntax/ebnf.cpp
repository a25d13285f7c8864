#include <cctype>
#include <map>
#include <utility>

#include "text/grammar/syntax/free_text.h"
#include "text/grammar/syntax/grammars.h"
#include "text/grammar/syntax/regex.h"
#include "text/grammar/syntax/rules.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

void skip_blanks(Scanner& in) {
  for (in.take_any_of(" \t\r\n"); in.sees("#"); in.take_any_of(" \t\r\n")) in.take_until("\n");
}

/// A macro's argument.
struct Argument {
  enum class Kind : std::uint8_t { kText, kNumber, kName, kTuple };

  Kind kind = Kind::kTuple;
  std::string text;
  Count number = 0;
  std::string_view name;
  std::vector<Argument> items;
};

struct Call {
  std::vector<Argument> positional;
  std::map<std::string_view, Argument> named;
};

class EbnfParser {
 public:
  EbnfParser(Expressions& pool, const Vocabulary& vocabulary, std::string_view source)
      : pool_(pool), vocabulary_(vocabulary), in_(source), rules_(pool) {}

  Expr parse() {
    for (skip_blanks(in_); !in_.at_end(); skip_blanks(in_)) {
      if (!sees_definition()) in_.refuse("a rule's name and ::= are missing");
      const std::string_view name = in_.take_any_of(kNameCharacters);
      const RuleOptions options = read_options();
      take("::=");
      rules_.define(name, options.applied_to(alternatives(), pool_));
    }
    return rules_.finish("root");
  }

 private:
  using Kind = Argument::Kind;

  bool take(std::string_view text) {
    skip_blanks(in_);
    return in_.take(text);
  }

  void expect(std::string_view text) {
    skip_blanks(in_);
    in_.expect(text);
  }

  bool sees_definition() const {
    Scanner ahead = in_;
    if (ahead.take_any_of(kNameCharacters).empty()) return false;
    if (ahead.take("[")) {
      ahead.take_until("]");
      ahead.take("]");
    }
    skip_blanks(ahead);
    return ahead.sees("::=");
  }

  RuleOptions read_options() {
    RuleOptions options;
    if (!in_.take("[")) return options;
    do {
      skip_blanks(in_);
      options.read(in_.take_any_of(kNameCharacters), in_);
    } while (take(","));
    expect("]");
    return options;
  }

  Expr alternatives() {
    const Nesting nesting;
    std::vector<Expr> ways;
    do {
      std::vector<Expr> parts;
      for (skip_blanks(in_);
           !in_.at_end() && !in_.sees("|") && !in_.sees(")") && !sees_definition();
           skip_blanks(in_)) {
        const Expr part = element();
        skip_blanks(in_);
        const Bounds bounds = in_.take_quantifier().value_or(Bounds{1, 1});
        parts.push_back(pool_.repeat(part, bounds.least, bounds.most));
      }
      ways.push_back(pool_.sequence(parts));
    } while (in_.take("|"));
    return pool_.either(std::move(ways));
  }

  Expr element() {
    if (in_.take("\"")) return pool_.bytes_of(string());
    if (in_.take("[")) return pool_.spelled(pool_.one_of(bracketed()), Spelling::kUtf8);
    // XGrammar prints these to promise what follows a rule. They match nothing themselves.
    const bool is_promise = in_.take("(=");
    if (is_promise || in_.take("(")) {
      const Expr group = alternatives();
      expect(")");
      return is_promise ? kEmpty : group;
    }
    const std::string_view name = in_.take_any_of(kNameCharacters);
    if (name.empty()) in_.refuse("a literal, a class, a name or a group is missing");
    if (name == ".") return pool_.spelled(kAnyCharacter, Spelling::kUtf8);
    const bool is_macro = name == "Regex" || name == "Substring" || name == "TagDispatch" ||
                          name == "Token" || name == "ExcludeToken" || name == "TokenTagDispatch";
    return is_macro && take("(") ? macro(name) : rules_.use(name);
  }

  std::string string() {
    std::string text;
    while (!in_.take("\"")) {
      if (in_.at_end() || in_.sees("\n")) in_.refuse("a literal has no closing quote");
      const Symbol code = character();
      if (!SymbolSet::unicode().contains(code)) in_.refuse("a surrogate is no character");
      tokenizing::append_character(text, code);
    }
    return text;
  }

  SymbolSet bracketed() {
    const bool is_negated = in_.take("^");
    std::vector<SymbolRange> ranges;
    while (!in_.take("]")) {
      if (in_.at_end() || in_.sees("\n")) in_.refuse("] is missing");
      const Symbol first = character();
      const Symbol last = !in_.sees("-]") && in_.take("-") ? character() : first;
      if (last < first) in_.refuse("a range of characters is out of order");
      ranges.push_back({first, last});
    }
    const SymbolSet members(std::move(ranges));
    return is_negated ? SymbolSet::unicode() - members : SymbolSet::unicode() & members;
  }

  Symbol character() {
    constexpr std::string_view kLetters = "abefnrtv0";
    constexpr std::string_view kControls("\a\b\x1B\f\n\r\t\v\0", kLetters.size());
    if (!in_.take("\\")) return in_.take_character();
    if (in_.take("x")) return in_.take_hex(1, 8);
    if (in_.take("u")) return in_.take_hex(4, 4);
    if (in_.take("U")) return in_.take_hex(8, 8);
    const char letter = in_.peek();
    const std::size_t control = kLetters.find(letter);
    if (control == std::string_view::npos &&
        std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      in_.refuse("the escape \\{} is not supported; list the characters", letter);
    }
    const Symbol code = in_.take_character();
    return control == std::string_view::npos ? code : kControls[control];
  }

  Argument argument() {
    const Nesting nesting;
    pool_.hold(sizeof(Argument));
    if (take("\"")) return {.kind = Kind::kText, .text = string()};
    if (const auto number = in_.take_count()) return {.kind = Kind::kNumber, .number = *number};
    if (in_.take("(")) {
      Argument tuple;
      while (!take(")")) {
        tuple.items.push_back(argument());
        if (!take(",") && !in_.sees(")")) in_.expect(")");
      }
      return tuple;
    }
    const std::string_view name = in_.take_any_of(kNameCharacters);
    if (name.empty()) in_.refuse("an argument is missing");
    return {.kind = Kind::kName, .name = name};
  }

  Expr macro(std::string_view name) {
    Call call;
    while (!take(")")) {
      Argument value = argument();
      if (value.kind == Kind::kName && take("=")) {
        call.named[value.name] = argument();
      } else {
        call.positional.push_back(std::move(value));
      }
      if (!take(",") && !in_.sees(")")) in_.expect(")");
    }
    const Expr expr = expand(name, call);
    if (!call.named.empty()) in_.refuse("{} takes no {:.40}", name, call.named.begin()->first);
    return expr;
  }

  Expr expand(std::string_view name, Call& call) {
    if (name == "Regex") return regex(call);
    if (name == "Substring") return substrings_of(pool_, texts(call.positional));
    if (name == "Token") return pool_.one_of(tokens(call.positional));
    if (name == "ExcludeToken") {
      return pool_.one_of(vocabulary_.any_token() - tokens(call.positional));
    }
    const bool loops = flag(call, "loop_after_dispatch", true);
    std::vector<Argument> excluded = option(call, "excludes", {}).items;
    const bool is_text = name == "TagDispatch";
    std::vector<Trigger> triggers;
    for (const Argument& pair : call.positional) {
      if (pair.items.size() != 2) in_.refuse("{} takes pairs of a trigger and a rule", name);
      const std::vector marker = {pair.items[0]};
      triggers.push_back({is_text ? markers_of(pool_, texts(marker)) : pool_.one_of(tokens(marker)),
                          rules_.use(checked(pair.items[1], Kind::kName).name)});
      if (!is_text) excluded.push_back(marker[0]);
    }
    if (is_text) return dispatch_text(pool_, triggers, markers_of(pool_, texts(excluded)), loops);
    const Expr free = pool_.one_of(vocabulary_.any_token() - tokens(excluded));
    return dispatch_tokens(pool_, triggers, free, loops);
  }

  Expr regex(Call& call) {
    if (call.positional.size() != 1) in_.refuse("Regex takes one pattern");
    const std::string flags = option(call, "flags", {.kind = Kind::kText, .text = "s"}).text;
    Expr text = regex_match(pool_, texts(call.positional)[0], flags);
    if (flag(call, "json_string", false)) {
      text = pool_.both({text, regex_match(pool_, R"([^"\\\0-\x1f]*)")});
    }
    return pool_.spelled(text, Spelling::kUtf8);
  }

  Argument checked(const Argument& value, Kind kind) const {
    if (value.kind != kind) in_.refuse("a macro has an argument of the wrong kind");
    return value;
  }

  Argument option(Call& call, std::string_view name, const Argument& fallback) const {
    const auto given = call.named.extract(name);
    return given ? checked(given.mapped(), fallback.kind) : fallback;
  }

  bool flag(Call& call, std::string_view name, bool fallback) const {
    const std::string_view value =
        option(call, name, {.kind = Kind::kName, .name = fallback ? "true" : "false"}).name;
    if (value != "true" && value != "false") in_.refuse("{} must be true or false", name);
    return value == "true";
  }

  std::vector<std::string> texts(const std::vector<Argument>& values) const {
    std::vector<std::string> all;
    all.reserve(values.size());
    for (const Argument& value : values) all.push_back(checked(value, Kind::kText).text);
    return all;
  }

  SymbolSet tokens(const std::vector<Argument>& values) const {
    std::vector<SymbolRange> all;
    for (const Argument& value : values) {
      const Count id = checked(value, Kind::kNumber).number;
      all.push_back(vocabulary_.numbered(id, id));
    }
    return SymbolSet(std::move(all));
  }

  Expressions& pool_;
  const Vocabulary& vocabulary_;
  Scanner in_;
  NamedRules rules_;
};

}  // namespace

Expr read_ebnf(Expressions& pool, const Vocabulary& vocabulary, std::string_view source) {
  return EbnfParser(pool, vocabulary, source).parse();
}

}  // namespace sailfin::grammar
