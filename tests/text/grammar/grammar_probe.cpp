// Usage: grammar_probe [FOLDER]. Without a tokenizer's folder, each byte is a token, and so are a
// few texts that span the parts of JSON. It answers each line of JSON on standard input with one:
//   {"kind": "schema" | "regex" | "grammar" | "tag", "text": SOURCE,
//    "reasoning": {"start": TEXT, "end": TEXT, "answer_starts": TEXTS},
//    "check": TEXTS or lists of ids, "samples": COUNT, "seed": SEED}
// The answer has an "error" if the source is refused, a "failure" if a reply is, or else
//   "admits"    for each text, whether the masks let it through to its end
//   "samples"   texts drawn through the masks; null for one that ran too long
//   "seconds"   of compiling; and with a tokenizer, "mask_seconds" for each mask

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/json.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {
namespace {

using Clock = std::chrono::steady_clock;
using Tokens = std::vector<GrammarCompiler::Token>;

constexpr std::size_t kMostSampledTokens = 3000;

Tokens small_vocabulary() {
  Tokens tokens;
  for (int byte = 0; byte < 256; ++byte)
    tokens.push_back({std::string(1, static_cast<char>(byte))});
  for (const char* text :
       {"\",", "\",\"", "\", \"", "\":",  "\"}",      "\"]",  "},",   "],",
        "{\"", "[\"",   "1,1",    "0,",   ".0",       "true", "null", "a\",\"a\"",
        "\\n", "\\u00", "ab",     " the", "abcdefgh", "é",    "雪",   "🦀"}) {
    tokens.push_back({text});
  }
  return tokens;
}

Tokens vocabulary_of(const Tokenizer& tokenizer) {
  Tokens tokens;
  while (!tokenizer.token_bytes(tokens.size()).empty()) {
    tokens.push_back({std::string(tokenizer.token_bytes(tokens.size()))});
  }
  return tokens;
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class Probe {
 public:
  explicit Probe(const char* folder)
      : tokenizer_(folder != nullptr ? std::make_unique<Tokenizer>(folder) : nullptr),
        tokens_(tokenizer_ ? vocabulary_of(*tokenizer_) : small_vocabulary()),
        compiler_([this](bool /*skips*/) { return tokens_; }),
        mask_((tokens_.size() + 31) / 32) {}

  Json answer(const Json& request) try {
    const auto start = Clock::now();
    grammar_ = compile(request);
    Json reply = {{"seconds", seconds_since(start)}};
    mask_seconds_.clear();
    reply["admits"] = Json::array();
    reply["samples"] = Json::array();
    for (const Json& text : request.value("check", Json::array())) {
      reply["admits"].push_back(admits(text.is_string() ? encode(text) : text.get<Ids>()));
    }
    random_.seed(request.value("seed", 0));
    for (int count = request.value("samples", 0); count > 0; --count) {
      reply["samples"].push_back(sample());
    }
    if (tokenizer_) reply["mask_seconds"] = mask_seconds_;
    return reply;
  } catch (const RequestError& error) {
    return {{"error", error.what()}};
  } catch (const Error& error) {
    return {{"failure", error.what()}};
  }

 private:
  using Ids = std::vector<TokenId>;

  std::shared_ptr<Grammar> compile(const Json& request) {
    using Kind = Constraint::Kind;
    static const std::map<std::string, Kind> kKinds = {{"schema", Kind::kJsonSchema},
                                                       {"regex", Kind::kRegex},
                                                       {"grammar", Kind::kGrammar},
                                                       {"tag", Kind::kStructuralTag}};
    std::optional<Reasoning> reasoning;
    if (request.contains("reasoning")) {
      const Json& markers = request["reasoning"];
      reasoning = {markers.at("start"), markers.at("end"), markers.at("answer_starts")};
    }
    return compiler_.compile({.kind = kKinds.at(request.at("kind")), .text = request.at("text")},
                             reasoning, /*skips_special_tokens=*/false);
  }

  /// The longest token each time, in the small vocabulary.
  Ids encode(const std::string& whole) const {
    if (tokenizer_) return tokenizer_->encode(whole, /*add_special_tokens=*/false);
    Ids ids;
    for (std::string_view text = whole; !text.empty();) {
      TokenId best = static_cast<unsigned char>(text[0]);
      for (TokenId id = 256; id < std::ssize(tokens_); ++id) {
        const std::string& candidate = tokens_[id].text;
        if (text.starts_with(candidate) && candidate.size() > tokens_[best].text.size()) best = id;
      }
      ids.push_back(best);
      text.remove_prefix(tokens_[best].text.size());
    }
    return ids;
  }

  void fill(GrammarMatcher& matcher, std::span<const TokenId> reply) {
    const auto start = Clock::now();
    if (!matcher.fill_if_known(reply, mask_)) matcher.fill(reply, mask_, {});
    mask_seconds_.push_back(seconds_since(start));
  }

  bool is_allowed(TokenId token) const { return (mask_[token / 32] >> token % 32 & 1) != 0; }

  bool admits(const Ids& ids) {
    GrammarMatcher matcher(grammar_);
    for (std::size_t count = 0;; ++count) {
      fill(matcher, std::span(ids).first(count));
      if (count == ids.size()) return matcher.is_complete();
      if (!is_allowed(ids[count])) return false;
    }
  }

  /// Leans to what ends a value, and more so the longer it runs.
  static double weight_of(const std::string& text, std::size_t length) {
    const double haste = 1 + static_cast<double>(length) / 50;
    if (text.find_first_of("]}") != std::string::npos) return 3 * haste * haste;
    if (text.find_first_of("\",<") != std::string::npos) return 8 * haste;
    if (text.find_first_of(" \t\r\n") == 0) return 0.3;
    return static_cast<unsigned char>(text[0]) < 0x80 ? 1 : 0.2;
  }

  Json sample() {
    GrammarMatcher matcher(grammar_);
    std::string text;
    std::vector<double> weights(tokens_.size() + 1);
    for (Ids ids; ids.size() < kMostSampledTokens;) {
      fill(matcher, ids);
      double total = 0;
      for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
        total += weights[id] = is_allowed(id) ? weight_of(tokens_[id].text, ids.size()) : 0;
      }
      if (total == 0 && !matcher.is_complete()) fail("no token can follow {}", text);
      weights.back() = matcher.is_complete() ? 0.01 + total / 8 : 0;
      const auto id = std::discrete_distribution<TokenId>(weights.begin(), weights.end())(random_);
      if (id == std::ssize(tokens_)) return text;
      ids.push_back(id);
      text += tokens_[id].text;
    }
    return nullptr;
  }

  std::unique_ptr<Tokenizer> tokenizer_;
  Tokens tokens_;
  GrammarCompiler compiler_;
  std::shared_ptr<Grammar> grammar_;
  std::vector<std::uint32_t> mask_;
  std::vector<double> mask_seconds_;
  std::mt19937 random_;
};

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) try {
  using sailfin::Json;
  sailfin::Probe probe(argc > 1 ? argv[1] : nullptr);
  for (std::string line; std::getline(std::cin, line);) {
    const Json reply = probe.answer(sailfin::parse_json(line, "the request"));
    std::cout << reply.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
