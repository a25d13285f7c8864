#include <nlohmann/json.hpp>

#include <map>
#include <utility>

#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/free_text.h"
#include "text/grammar/syntax/grammars.h"
#include "text/grammar/syntax/regex.h"
#include "text/grammar/syntax/rules.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";

/// The terminals of Lark's library `common`.
const std::map<std::string_view, std::string>& common_patterns() {
  static const auto kPatterns = [] {
    const std::string decimal = R"((\d+\.\d*|\.\d+))";
    const std::string exponent = R"(([eE][-+]?\d+))";
    const std::string real = R"((\d+)" + exponent + "|" + decimal + exponent + "?)";
    const std::string number = R"((\d+|)" + real + ")";
    const std::string sign = "[-+]?";
    return std::map<std::string_view, std::string>{
        {"DIGIT", R"(\d)"},
        {"HEXDIGIT", "[[:xdigit:]]"},
        {"INT", R"(\d+)"},
        {"SIGNED_INT", sign + R"(\d+)"},
        {"DECIMAL", decimal},
        {"_EXP", exponent},
        {"FLOAT", real},
        {"SIGNED_FLOAT", sign + real},
        {"NUMBER", number},
        {"SIGNED_NUMBER", sign + number},
        {"ESCAPED_STRING", R"("(\\.|[^\\"\n])*")"},
        {"LCASE_LETTER", "[[:lower:]]"},
        {"UCASE_LETTER", "[[:upper:]]"},
        {"LETTER", "[[:alpha:]]"},
        {"WORD", "[[:alpha:]]+"},
        {"CNAME", R"([_[:alpha:]]\w*)"},
        {"WS_INLINE", "[[:blank:]]+"},
        {"WS", R"([ \t\n\f\r]+)"},
        {"CR", R"(\r)"},
        {"LF", R"(\n)"},
        {"NEWLINE", R"((\n|\r\n)+)"},
        {"SH_COMMENT", R"(#[^\n]*)"},
        {"CPP_COMMENT", R"(//[^\n]*)"},
        {"SQL_COMMENT", R"(--[^\n]*)"},
        {"C_COMMENT", R"(/\*([^*]|\*+[^*/])*\*+/)"},
    };
  }();
  return kPatterns;
}

bool is_terminal(std::string_view name) {
  const std::size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos && name[first] >= 'A' && name[first] <= 'Z';
}

void skip_spaces(Scanner& in) {
  in.take_any_of(" \t\r");
  if (in.sees("#") || in.sees("//")) in.take_until("\n");
}

void skip_lines(Scanner& in) {
  do {
    skip_spaces(in);
  } while (in.take("\n"));
}

class LarkParser {
 public:
  LarkParser(Expressions& pool, const Vocabulary& vocabulary, Scanner& in)
      : pool_(pool), vocabulary_(vocabulary), in_(in), rules_(pool), skip_(pool.declare_rule()) {}

  /// Stops at the end, or at the brace that closes a grammar within a grammar.
  Expr parse() {
    for (skip_lines(in_); !in_.at_end() && !in_.sees("}"); skip_lines(in_)) {
      if (in_.take("%import")) {
        import();
      } else if (in_.take("%ignore")) {
        is_lexeme_ = true;
        ignored_.push_back(alternatives());
      } else if (in_.take("%grammar_options") || in_.take("%llguidance")) {
        read_grammar_options();
      } else {
        definition();
      }
      skip_spaces(in_);
      if (!in_.at_end() && !in_.sees("}") && !in_.sees("\n"))
        in_.refuse("the line should end here");
    }
    pool_.define(skip_, pool_.star(pool_.either(ignored_)));
    const Expr start = rules_.finish("start");
    keep_triggers_out_of_tail();
    return skips_at_start_ ? pool_.concat(skip_, start) : start;
  }

 private:
  bool take(std::string_view text) {
    skip_spaces(in_);
    return in_.take(text);
  }

  void expect(std::string_view text) {
    skip_spaces(in_);
    in_.expect(text);
  }

  std::string_view name() {
    skip_spaces(in_);
    const std::string_view rest = in_.rest();
    std::string_view taken = rest.substr(0, rest.find_first_not_of(kNameCharacters));
    if (rest.substr(taken.size()).starts_with('>') && taken.ends_with('-')) taken.remove_suffix(1);
    if (taken.empty()) in_.refuse("a name, a literal or a group is missing");
    in_.take(taken);
    return taken;
  }

  Json json() {
    skip_lines(in_);
    return in_.take_json();
  }

  void import() {
    if (name() != "common") in_.refuse("only the library common can be imported");
    const bool is_list = take("(");
    if (!is_list) expect(".");
    do {
      const std::string_view terminal = name();
      const auto pattern = common_patterns().find(terminal);
      if (pattern == common_patterns().end()) in_.refuse("common has no {:.40}", terminal);
      rules_.define(take("->") ? name() : terminal, utf8(regex_match(pool_, pattern->second)));
    } while (is_list && take(","));
    if (is_list) expect(")");
  }

  void read_grammar_options() {
    const Json options = json();
    for (const auto& [key, value] : options.items()) {
      if ((key == "no_forcing" || key == "allow_invalid_utf8") && value == false) continue;
      if (key != "allow_initial_skip" || !value.is_boolean()) {
        in_.refuse("the only option of a grammar is allow_initial_skip, a boolean");
      }
      skips_at_start_ = value;
    }
  }

  void definition() {
    in_.take_any_of("?!");  // These, priorities and aliases shape only a parse tree.
    const std::string_view defined = name();
    if (in_.take(".")) in_.take_any_of("-0123456789");
    RuleOptions options;
    Expr marker = kEmpty;
    is_lexeme_ = true;
    for (bool has_more = take("["); has_more; has_more = !take("]")) {
      const std::string_view option = name();
      if (option == "stop" || option == "suffix") {
        expect("=");
        marker = atom();
        options.is_lazy = true;
      } else {
        options.read(option, in_);
      }
      take(",");
    }
    expect(":");
    is_lexeme_ = is_terminal(defined) || options.is_lazy;
    const Expr body = pool_.concat(alternatives(), marker);
    if (options.is_lazy) lazy_bodies_.push_back(body);
    if (defined == "start") tail_ = name_after_loop_;
    rules_.define(defined,
                  pool_.concat(options.applied_to(body, pool_), options.is_lazy ? skip_ : kEmpty));
  }

  /// In `start: call* tail`, where a call begins with lazy text up to its trigger, that text wins
  /// over the tail. Otherwise any call could pass as the tail's free text.
  void keep_triggers_out_of_tail() {
    if (tail_.empty() || lazy_bodies_.empty()) return;
    const Expr triggered = pool_.concat(pool_.either(lazy_bodies_), kAnyText);
    pool_.define(rules_.use(tail_),
                 pool_.spelled(pool_.without(rules_.body_of(tail_), triggered), Spelling::kBytes));
  }

  Expr alternatives() {
    const Nesting nesting;
    std::vector<Expr> ways;
    do {
      ways.push_back(sequence());
      if (take("->")) name();
      Scanner ahead = in_;
      skip_lines(ahead);
      if (ahead.sees("|")) in_ = ahead;
    } while (take("|"));
    return pool_.either(std::move(ways));
  }

  Expr sequence() {
    std::vector<Expr> parts;
    std::string_view last_name;
    bool follows_loop = false;
    for (skip_spaces(in_); !ends_sequence(); skip_spaces(in_)) {
      const std::string_view before = in_.rest();
      const Expr part = atom();
      const std::string_view source = before.substr(0, before.size() - in_.rest().size());
      const bool is_rule = source.find_first_not_of(kNameCharacters) == std::string_view::npos &&
                           !is_terminal(source);
      const Bounds bounds = quantifier();
      last_name = follows_loop && is_rule && parts.size() == 1 ? source : "";
      follows_loop = bounds.most == kUnbounded;
      parts.push_back(pool_.repeat(part, bounds.least, bounds.most));
    }
    name_after_loop_ = last_name;
    return pool_.sequence(parts);
  }

  bool ends_sequence() const {
    return in_.at_end() || in_.sees("->") ||
           std::string_view("\n|)]}").find(in_.peek()) != std::string_view::npos;
  }

  Bounds quantifier() {
    if (!take("~")) return in_.take_quantifier().value_or(Bounds{1, 1});
    const auto count = [this] {
      skip_spaces(in_);
      const std::optional<Count> taken = in_.take_count();
      if (!taken) in_.refuse("a count is missing");
      return *taken;
    };
    const Count least = count();
    const Count most = take("..") ? count() : least;
    if (least > most) in_.refuse("the counts of a repeat are out of order");
    return {least, most};
  }

  Expr atom() {
    const bool is_optional = take("[");
    if (is_optional || take("(")) {
      skip_lines(in_);
      const Expr group = alternatives();
      skip_lines(in_);
      in_.expect(is_optional ? "]" : ")");
      return is_optional ? pool_.optional(group) : group;
    }
    if (in_.sees("\"")) return lexeme(literal());
    if (in_.take("/")) return lexeme(regex());
    if (in_.sees("<")) return lexeme(pool_.one_of(tokens()));
    if (in_.take("%json")) return lexeme(read_schema(pool_, json(), {}));
    if (in_.take("%regex")) return lexeme(substrings());
    if (in_.take("%lark")) {
      expect("{");
      const Expr inner = LarkParser(pool_, vocabulary_, in_).parse();
      in_.expect("}");
      return lexeme(inner);
    }
    const std::string_view used = name();
    return is_terminal(used) ? lexeme(rules_.use(used)) : rules_.use(used);
  }

  Expr lexeme(Expr part) { return is_lexeme_ ? part : pool_.concat(part, skip_); }
  Expr utf8(Expr text) { return pool_.spelled(text, Spelling::kUtf8); }

  Expr literal() {
    const std::string text = in_.take_json();
    if (in_.take("i")) {
      std::string pattern;
      for (Scanner each(text); !each.at_end();) {
        pattern += fmt::format("\\u{{{:x}}}", each.take_character());
      }
      return utf8(regex_match(pool_, pattern, "i"));
    }
    if (!take("..")) return pool_.bytes_of(text);
    const auto end_of = [this](const Json& end) {
      const std::string bytes = end.is_string() ? end.get<std::string>() : "";
      const tokenizing::Character character = tokenizing::first_character(bytes);
      if (bytes.empty() || character.size != bytes.size()) {
        in_.refuse("each end of a range must be one character");
      }
      return Symbol{character.code};
    };
    const SymbolRange range = {end_of(text), end_of(json())};
    if (range.last < range.first) in_.refuse("a range of characters is out of order");
    return utf8(pool_.one_of(SymbolSet{range} & SymbolSet::unicode()));
  }

  Expr regex() {
    const std::string_view rest = in_.rest();
    while (!in_.sees("/")) {
      if (in_.at_end() || in_.sees("\n")) in_.refuse("a pattern has no closing /");
      in_.take("\\");
      in_.take_character();
    }
    const std::string_view pattern = rest.substr(0, rest.size() - in_.rest().size());
    in_.take("/");
    return utf8(regex_match(pool_, pattern, in_.take_any_of("ilmsux")));
  }

  SymbolSet tokens() {
    if (is_lexeme_) in_.refuse("a token cannot be part of a terminal or of a lazy rule");
    if (in_.take("<[*]>")) return vocabulary_.any_token();
    if (!in_.take("<[")) {
      const std::string text = std::string(in_.take_until(">")) + ">";
      in_.expect(">");
      pool_.spend(vocabulary_.size() / Vocabulary::kTokensPerStep);
      return vocabulary_.named(text);
    }
    const bool is_negated = in_.take("^");
    std::vector<SymbolRange> ranges;
    do {
      skip_spaces(in_);
      const std::optional<Count> first = in_.take_count();
      const std::optional<Count> last = in_.take("-") ? in_.take_count() : first;
      if (!first || !last) in_.refuse("a token's id is missing");
      ranges.push_back(vocabulary_.numbered(*first, *last));
    } while (take(","));
    in_.expect("]>");
    const SymbolSet listed(std::move(ranges));
    return is_negated ? vocabulary_.any_token() - listed : listed;
  }

  Expr substrings() {
    const Json spec = json();
    std::vector<std::string> chunks;
    const bool is_single = spec.is_object() && spec.size() == 1;
    if (is_single && spec.contains("substring_chars") && spec.front().is_string()) {
      for (Scanner each(spec.front().get_ref<const std::string&>()); !each.at_end();) {
        tokenizing::append_character(chunks.emplace_back(), each.take_character());
      }
    } else if (is_single && spec.contains("substring_chunks") && spec.front().is_array() &&
               std::ranges::all_of(spec.front(), &Json::is_string)) {
      spec.front().get_to(chunks);
    } else {
      in_.refuse("%regex takes substring_chars, a string, or substring_chunks, an array of them");
    }
    return substrings_of(pool_, chunks);
  }

  Expressions& pool_;
  const Vocabulary& vocabulary_;
  Scanner& in_;
  NamedRules rules_;

  /// What `%ignore` lets follow each lexeme.
  Expr skip_;
  std::vector<Expr> ignored_;
  bool skips_at_start_ = false;
  /// Whether the definition at hand is one lexeme, within which nothing is ignored.
  bool is_lexeme_ = false;

  std::vector<Expr> lazy_bodies_;
  /// If the latest sequence was a loop and then a rule: that rule. The second is for `start`.
  std::string_view name_after_loop_;
  std::string_view tail_;
};

}  // namespace

Expr read_lark(Expressions& pool, const Vocabulary& vocabulary, std::string_view source) {
  Scanner in(source);
  const Expr start = LarkParser(pool, vocabulary, in).parse();
  if (!in.at_end()) in.refuse("a }} has no {{");
  return start;
}

}  // namespace sailfin::grammar
