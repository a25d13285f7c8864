#include "text/tokenizer/tiktoken.h"

#include <nlohmann/json.hpp>

#include <string>
#include <utility>
#include <vector>

#include "core/base64.h"
#include "core/error.h"
#include "core/parse_number.h"
#include "core/text_file.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

/// A token is tried at each of its cuts. Real ones have a few hundred bytes at most.
constexpr std::size_t kMostTokenBytes = 1024;
constexpr std::size_t kMostTokens = 1 << 21;
/// They follow the ranked ones, whether or not the settings name them.
constexpr std::size_t kSpecialTokens = 256;

/// Each line is a token in base64, and its rank.
Vocabulary read_ranks(const std::filesystem::path& path) {
  TextFile file(path);
  std::vector<Vocabulary::Entry> entries;
  while (const std::optional<std::string> line = file.read_line()) {
    if (line->empty()) continue;
    const std::size_t space = line->find(' ');
    const std::optional<std::string> bytes = from_base64(line->substr(0, space));
    const auto rank = static_cast<TokenId>(entries.size());
    if (space == line->npos || parse_number<TokenId>(line->substr(space + 1)) != rank || !bytes ||
        bytes->empty() || bytes->size() > kMostTokenBytes || entries.size() == kMostTokens) {
      fail(
          "line {} of {} must be a token of 1 to {} bytes in base64, and its rank, {}; download "
          "the file again",
          file.line_number(), path.string(), kMostTokenBytes, rank);
    }
    entries.push_back({to_byte_level(*bytes), rank});
  }
  Vocabulary vocabulary(std::move(entries));
  for (const auto& [spelling, id] : vocabulary.entries()) {
    if (vocabulary.find(spelling) != id)
      fail("{} has the token of rank {} twice; download it again", path.string(), id);
  }
  for (int byte = 0; byte < kByteValues; ++byte) {
    if (vocabulary.find(to_byte_level(std::string(1, static_cast<char>(byte))))) continue;
    fail("{} has no token for the byte {}; download it again", path.string(), byte);
  }
  return vocabulary;
}

/// Chinese characters make words of their own. PCRE2 cannot subtract them from a class, so the
/// classes of letters and marks list all that they leave out.
std::string word_rule() {
  const std::string others = R"(\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  const std::string upper = R"([^\p{Ll})" + others;
  const std::string lower = R"([^\p{Lu}\p{Lt})" + others;
  const auto word = [](const std::string& letters) {
    return R"([^\r\n\p{L}\p{N}]?)" + letters + "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|";
  };
  return R"(\p{Han}+|)" + word(upper + "*" + lower + "+") + word(upper + "+" + lower + "*") +
         R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
}

}  // namespace

Bpe read_tiktoken(const std::filesystem::path& file) {
  Vocabulary vocabulary = read_ranks(file);
  // Any two tokens merge if they make a third.
  std::vector<Bpe::Merge> merges;
  for (const Vocabulary::Entry& entry : vocabulary.entries()) {
    const std::string_view whole = entry.spelling;
    for (std::size_t cut = first_character(whole).size; cut < whole.size();
         cut += first_character(whole.substr(cut)).size) {
      const auto left = vocabulary.find(whole.substr(0, cut));
      const auto right = left ? vocabulary.find(whole.substr(cut)) : std::nullopt;
      if (right) merges.push_back({*left, *right, entry.id});
    }
  }
  return {std::move(vocabulary), merges, {.ignore_merges = true, .ranks_by_result = true}};
}

JsonField steps_around_tiktoken(const JsonField& settings, std::size_t ranked) {
  if (settings.text("tokenizer_class") != "TikTokenTokenizer") {
    fail(
        "{} does not say how to split words, and tokenizer_config.json does not name Kimi's class, "
        "TikTokenTokenizer; save the tokenizer as tokenizer.json with transformers",
        kTiktokenFile);
  }
  const JsonField named = settings["added_tokens_decoder"];
  Json added = Json::array();
  for (std::size_t id = ranked; id < ranked + kSpecialTokens; ++id) {
    const std::string key = std::to_string(id);
    const bool has_name = named.is_present() && named[key].is_present();
    added.push_back({{"content", has_name ? named[key]["content"].text()
                                          : fmt::format("<|reserved_token_{}|>", id)},
                     {"normalized", false}});
  }
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", word_rule()}}}};
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  return JsonField::of_file(
      {{"added_tokens", added},
       {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
       {"model", Json::object()},
       {"decoder", bytes}},
      kTiktokenFile);
}

}  // namespace sailfin::tokenizing
