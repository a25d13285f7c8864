// The one part is a constraint, whose kind goes by how it looks. A reply is drawn through it.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "core/json.h"
#include "fuzz/harness.h"
#include "text/grammar/grammar.h"
#include "text/grammar/token_mask.h"

namespace sailfin::fuzz {
namespace {

using Kind = Constraint::Kind;

constexpr std::size_t kMostTokens = 64;

const std::vector<GrammarCompiler::Token>& vocabulary() {
  static const auto kTokens = [] {
    std::vector<GrammarCompiler::Token> tokens;
    for (const char* text : {"\",", "\",\"", "\"]", "\"}", "1,1", "ab", "é", "<t>"}) {
      tokens.push_back({text});
    }
    for (int byte = 0; byte < 256; ++byte)
      tokens.push_back({std::string(1, static_cast<char>(byte))});
    return tokens;
  }();
  return kTokens;
}

Kind kind_of(std::string_view text) {
  if (text.starts_with(R"({"format")")) return Kind::kStructuralTag;
  if (text.starts_with('{')) return Kind::kJsonSchema;
  return text.starts_with("root") || text.starts_with("start") ? Kind::kGrammar : Kind::kRegex;
}

}  // namespace

void run(const Input& input) {
  // Small limits keep a run short, and have grammars replaced often.
  static GrammarCompiler compiler([](bool /*skips*/) { return vocabulary(); },
                                  {.compile_steps = 200'000,
                                   .mask_steps = 50'000,
                                   .growth_bytes = 100'000,
                                   .cached_grammars = 1});
  const Constraint constraint = {.kind = kind_of(input[0]), .text = std::string(input[0])};
  GrammarMatcher matcher(compiler.compile(constraint, std::nullopt, true));

  std::minstd_rand random(std::hash<std::string>()(constraint.text));
  TokenMask mask(mask_words(vocabulary().size()));
  std::vector<TokenId> reply;
  std::string text;
  TokenMask foreseen;
  while (reply.size() < kMostTokens) {
    try {
      if (!matcher.fill_if_known(reply, mask)) matcher.fill(reply, mask, {});
      expect(foreseen == mask || std::ranges::none_of(foreseen, std::identity()),
             "the mask after a draft is the one after that token, unless the limits left it empty");
    } catch (const Error& error) {
      expect(!std::string_view(error.what()).ends_with("breaks it"), "an allowed token is taken");
      return;
    }
    expect(constraint.kind != Kind::kJsonSchema || !matcher.is_complete() || Json::accept(text),
           "a reply under a schema is JSON");
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < std::ssize(vocabulary()); ++token) {
      if (has_token(mask, token)) allowed.push_back(token);
    }
    expect(constraint.kind != Kind::kRegex || matcher.is_complete() || !allowed.empty(),
           "a pattern has no dead end");
    if (allowed.empty()) return;
    // The first few tokens end strings and lists.
    const TokenId next =
        allowed[random() %
                (random() % 2 == 0 ? allowed.size() : std::min<std::size_t>(allowed.size(), 4))];
    // The second draft is never taken.
    const std::vector<TokenId> drafts = {next, allowed[random() % allowed.size()]};
    TokenMask masks((1 + drafts.size()) * mask.size());
    if (!matcher.fill_if_known(reply, masks, drafts)) matcher.fill(reply, masks, {}, drafts);
    foreseen.assign(masks.begin() + std::ssize(mask), masks.end() - std::ssize(mask));
    reply.push_back(next);
    text += vocabulary()[reply.back()].text;
  }
}

}  // namespace sailfin::fuzz
