// Parts: tokenizer.json or tiktoken.model, tokenizer_config.json, special_tokens_map.json, a text,
// and stop strings.

#include <algorithm>
#include <string>

#include "fuzz/harness.h"
#include "text/tokenizer/chunk_cache.h"
#include "text/tokenizer/stop_matcher.h"
#include "text/tokenizer/stream_decoder.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::fuzz {
namespace {

/// The plain way: at each byte, try every string.
StopMatcher::Result find_stop(std::string_view text, const std::vector<std::string>& stops,
                              bool keeps_stop) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    std::string longest;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop) && stop.size() > longest.size()) longest = stop;
    }
    if (longest.empty()) continue;
    return {std::string(text.substr(0, keeps_stop ? end : end - longest.size())), longest};
  }
  return {.text = std::string(text)};
}

void check_stops(std::string_view text, const std::vector<std::string>& stops, bool keeps_stop) {
  StopMatcher matcher(stops, keeps_stop);
  StopMatcher::Result found;
  for (const std::string_view piece : pieces_of(text)) {
    const StopMatcher::Result result = matcher.push(piece, /*may_stop=*/true);
    found = {found.text + result.text, result.stop};
    if (found.stop) break;
  }
  found.text += matcher.finish();
  const StopMatcher::Result wanted = find_stop(text, stops, keeps_stop);
  expect(found.text == wanted.text && found.stop == wanted.stop, "the first stop ends the text");
}

void check_decoding(const Tokenizer& tokenizer, std::span<const TokenId> tokens, bool skips) {
  expect(tokenizing::is_valid_utf8(tokenizer.decode(tokens, skips)), "text is valid UTF-8");
  StreamDecoder decoder(tokenizer, tokens.first(tokens.size() / 2), skips);
  for (const TokenId token : tokens.subspan(tokens.size() / 2)) {
    expect(tokenizing::is_valid_utf8(decoder.push(token)), "a stream cuts no character");
  }
  expect(tokenizing::is_valid_utf8(decoder.finish()), "a stream ends with whole characters");
}

/// The text is cut wherever it may be, and its second half finds the chunks of the first.
void check_cache(const Tokenizer& tokenizer, std::string_view text) {
  ChunkCache cache({.most_bytes = 1 << 20, .least_chunk_bytes = 8});
  for (const std::string& version : {std::string(text), std::string(text).append(text)}) {
    expect(tokenizer.encode(version, true, cache, "") == tokenizer.encode(version, true),
           "the cache changes no id");
  }
}

}  // namespace

void run(const Input& input) {
  const std::string_view text = input[3];
  const bool option = text.size() % 2 == 0;
  std::vector<std::string> stops;
  for (std::size_t i = 4; i < input.size(); ++i) stops.emplace_back(input[i]);
  accepts<RequestError>([&] { check_stops(text, stops, option); });

  const bool is_json = input[0].starts_with('{');
  set_file("tokenizer.json", is_json ? input[0] : "");
  set_file("tiktoken.model", is_json ? "" : input[0]);
  set_file("tokenizer_config.json", input[1]);
  set_file("special_tokens_map.json", input[2]);
  const Tokenizer tokenizer(folder());
  // As ids, the text's bytes are in no order, and some are negative or unknown.
  check_decoding(tokenizer, std::vector<TokenId>(text.begin(), text.end()), option);
  const std::vector<TokenId> tokens = tokenizer.encode(text, option);
  expect(std::ranges::all_of(tokens, [](TokenId id) { return id >= 0; }), "no id is negative");
  check_decoding(tokenizer, tokens, !option);
  check_cache(tokenizer, text);
  const TypedTokens pair = tokenizer.frame(tokens, tokens, option);
  expect(pair.types.empty() || pair.types.size() == pair.tokens.size(), "each token has a type");
}

}  // namespace sailfin::fuzz
