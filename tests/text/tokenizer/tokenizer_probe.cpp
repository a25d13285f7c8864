// Usage: tokenizer_probe FOLDER. Answers each line of JSON on standard input with one line:
//   {"encode": TEXT, "special": BOOL}                   -> ids
//   {"encode": TEXT, "chunk_bytes": N}                  -> ids, and how many bytes were remembered
//   {"pair": [TEXT, TEXT]}                              -> ids, and their types
//   {"decode": IDS, "skip": BOOL}                       -> text
//   {"stream": IDS, "prompt": IDS, "skip": BOOL}        -> a text for each id, and what is left
//   {"encode_bytes": BYTE_VALUES}                       -> ids
//   {"bytes": ID}                                       -> byte values
//   {"eos": null}                                       -> ids
// An error goes to standard error, with exit status 1.

#include <nlohmann/json.hpp>

#include <exception>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "text/tokenizer/chunk_cache.h"
#include "text/tokenizer/stream_decoder.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {
namespace {

using Ids = std::vector<TokenId>;

std::vector<std::string> stream(const Tokenizer& tokenizer, const nlohmann::json& request) {
  StreamDecoder decoder(tokenizer, request.at("prompt").get<Ids>(), request.at("skip"));
  std::vector<std::string> pieces;
  for (const TokenId token : request.at("stream").get<Ids>()) pieces.push_back(decoder.push(token));
  pieces.push_back(decoder.finish());
  return pieces;
}

nlohmann::json encode_with_cache(const Tokenizer& tokenizer, const nlohmann::json& request) {
  static std::map<std::size_t, ChunkCache> caches;
  const ChunkCache::Options options = {.most_bytes = 64 << 20,
                                       .least_chunk_bytes = request.at("chunk_bytes")};
  ChunkCache& cache = caches.try_emplace(options.least_chunk_bytes, options).first->second;
  const std::size_t before = cache.stats().found_bytes;
  const Ids ids = tokenizer.encode(request.at("encode").get<std::string>(), true, cache, "");
  return {ids, cache.stats().found_bytes - before};
}

nlohmann::json answer(const Tokenizer& tokenizer, const nlohmann::json& request) {
  if (request.contains("chunk_bytes")) return encode_with_cache(tokenizer, request);
  if (request.contains("encode")) {
    return tokenizer.encode(request.at("encode").get<std::string>(), request.at("special"));
  }
  if (request.contains("pair")) {
    const auto ids_of = [&](int i) {
      return tokenizer.encode(request.at("pair").at(i).get<std::string>(), false);
    };
    TypedTokens pair = tokenizer.frame(ids_of(0), ids_of(1), true);
    pair.types.resize(pair.tokens.size());
    return {pair.tokens, pair.types};
  }
  if (request.contains("encode_bytes")) {
    const auto bytes = request.at("encode_bytes").get<std::vector<unsigned char>>();
    return tokenizer.encode(std::string(bytes.begin(), bytes.end()), false);
  }
  if (request.contains("decode")) {
    return tokenizer.decode(request.at("decode").get<Ids>(), request.at("skip"));
  }
  if (request.contains("stream")) return stream(tokenizer, request);
  if (request.contains("bytes")) {
    const std::string_view bytes = tokenizer.token_bytes(request.at("bytes"));
    return std::vector<unsigned char>(bytes.begin(), bytes.end());
  }
  return tokenizer.eos_tokens();
}

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: tokenizer_probe FOLDER");
  std::ios::sync_with_stdio(false);
  const sailfin::Tokenizer tokenizer(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << sailfin::answer(tokenizer, nlohmann::json::parse(line)).dump() << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
