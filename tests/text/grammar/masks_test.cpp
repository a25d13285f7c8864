#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "text/grammar/grammar.h"

namespace sailfin {
namespace {

using Tokens = std::vector<GrammarCompiler::Token>;

constexpr int kBytes = 256;

/// Each byte, and then runs of plain characters of every length, which most often go on otherwise.
Tokens mixed_vocabulary(std::minstd_rand& random) {
  const std::vector<std::string> plain = {"a", "b", " ", "é", "雪", "🦀", ",", "]"};
  const std::vector<std::string> other = {"\"", "\",\"", "\"]",  "\\",       "\\n",   "\\u00",
                                          "\n", "\xE9",  "\x9B", "\xE9\x9B", "\u2028"};
  Tokens tokens;
  for (int byte = 0; byte < kBytes; ++byte) tokens.push_back({{static_cast<char>(byte)}});
  for (int index = 0; index < 300; ++index) {
    std::string text = index % 3 == 0 ? "" : other[random() % other.size()];
    for (int count = index % 37; count > 0; --count) text.insert(0, plain[random() % plain.size()]);
    tokens.push_back({text + (index % 5 == 0 ? "a" : "")});
  }
  return tokens;
}

TokenMask mask_after(GrammarMatcher& matcher, std::span<const TokenId> reply, std::size_t size) {
  TokenMask mask(mask_words(size));
  matcher.fill(reply, mask, {});
  return mask;
}

bool takes_bytes(const std::shared_ptr<Grammar>& grammar, const std::string& text) try {
  std::vector<TokenId> bytes;
  for (const unsigned char byte : text) bytes.push_back(byte);
  GrammarMatcher matcher(grammar);
  mask_after(matcher, bytes, kBytes);
  return true;
} catch (const Error&) {
  return false;
}

TEST(GrammarMasks, ATokenIsAllowedIfItsBytesAre) {
  std::minstd_rand random(1);
  const Tokens tokens = mixed_vocabulary(random);
  GrammarCompiler whole([&](bool /*skips*/) { return Tokens(tokens); });
  GrammarCompiler bytes(
      [&](bool /*skips*/) { return Tokens(tokens.begin(), tokens.begin() + kBytes); });
  for (const char* bounds : {R"("maxLength": 3)", R"("maxLength": 32)", R"("maxLength": 45)",
                             R"("minLength": 34, "maxLength": 36)", R"("minLength": 2)",
                             R"("maxLength": 35, "pattern": "^[^b]")"}) {
    const Constraint schema = {
        .text = fmt::format(R"({{"items": {{"type": "string", {}}}, "type": "array"}})", bounds)};
    GrammarMatcher matcher(whole.compile(schema, std::nullopt, true));
    const std::shared_ptr<Grammar> by_bytes = bytes.compile(schema, std::nullopt, true);
    std::vector<TokenId> reply = {'[', '"'};
    std::string text = "[\"";
    for (int step = 0; step < 48; ++step) {
      const TokenMask mask = mask_after(matcher, reply, tokens.size());
      for (TokenId token = kBytes; token < std::ssize(tokens); ++token) {
        const std::string& more = tokens[token].text;
        ASSERT_EQ(has_token(mask, token), !more.empty() && takes_bytes(by_bytes, text + more))
            << bounds << " at " << text << " with " << more;
      }
      const char next = has_token(mask, 'a') ? 'a' : has_token(mask, '"') ? '"' : ',';
      reply.push_back(next);
      text += next;
    }
  }
}

}  // namespace
}  // namespace sailfin
