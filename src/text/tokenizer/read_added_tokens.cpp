#include "text/tokenizer/read_added_tokens.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin::tokenizing {
namespace {

// The search may read this far from each byte of a text. Real ones have under 100 bytes.
constexpr std::size_t kMostTokenBytes = 1024;

// In the order in which transformers gives new ids to them.
constexpr std::array<std::string_view, 7> kRoles = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

/// A token is an object, or only its content.
AddedToken read_token(const JsonField& field, bool always_special) {
  if (field.is_text()) return {.content = field.text(), .special = true};
  const bool special = always_special || field.boolean("special").value_or(false);
  return {.content = field["content"].text(),
          .special = special,
          .normalized = field.boolean("normalized").value_or(!special),
          .single_word = field.boolean("single_word").value_or(false),
          .lstrip = field.boolean("lstrip").value_or(false),
          .rstrip = field.boolean("rstrip").value_or(false)};
}

/// Numbers tokens as `tokenizers` does, whatever ids the files state: a token keeps its id in the
/// vocabulary, or takes the next one after it.
class TokenList {
 public:
  explicit TokenList(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), next_id_(static_cast<TokenId>(vocabulary.entries().size())) {}

  /// Replaces the flags of a token that is already there.
  void set(AddedToken token) {
    if (token.content.empty()) return;
    AddedToken& known = add_if_new(token);
    token.id = known.id;
    token.special = token.special || known.special;
    known = std::move(token);
  }

  AddedToken& add_if_new(const AddedToken& token) {
    const auto [place, is_new] = places_.try_emplace(token.content, tokens_.size());
    if (is_new) {
      tokens_.push_back(token);
      tokens_.back().id = vocabulary_.find(token.content).value_or(next_id_);
      next_id_ = std::max(next_id_, tokens_.back().id + 1);
    }
    return tokens_[place->second];
  }

  std::vector<AddedToken> take() { return std::move(tokens_); }

 private:
  const Vocabulary& vocabulary_;
  TokenId next_id_;
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, std::size_t> places_;
};

void add_numbered_tokens(const JsonField& by_id, TokenList& list) {
  std::map<TokenId, AddedToken> tokens;
  for (const auto& [key, field] : by_id.members()) {
    const std::optional<TokenId> id = parse_number<TokenId>(key);
    if (!id) field.refuse("must have a token id as its key");
    tokens[*id] = read_token(field, /*always_special=*/false);
  }
  for (auto& [id, token] : tokens) list.set(std::move(token));
}

std::optional<TokenId> add_special_token(const JsonField& field, TokenList& list) {
  if (!field.is_present()) return std::nullopt;
  const AddedToken token = read_token(field, /*always_special=*/true);
  if (token.content.empty()) return std::nullopt;
  return list.add_if_new(token).id;
}

/// Tokens with a role of the model's own, such as "image_token", and tokens without a role.
void add_extra_tokens(const JsonField& settings, TokenList& list) {
  for (const auto& [key, field] : settings.members()) {
    const bool is_own_role = key.ends_with("_token") && std::ranges::count(kRoles, key) == 0;
    if (is_own_role && field.is_text()) add_special_token(field, list);
  }
  for (const std::string_view key : {"extra_special_tokens", "additional_special_tokens"}) {
    const JsonField extras = settings[key];
    if (extras.is_object()) {
      for (const auto& [role, field] : extras.members()) add_special_token(field, list);
    } else if (extras.is_present()) {
      for (const JsonField& field : extras.items()) add_special_token(field, list);
    }
  }
}

}  // namespace

AddedVocabulary read_added_tokens(const JsonField& file, const JsonField& config,
                                  const std::filesystem::path& folder, const Vocabulary& vocabulary,
                                  const Normalizer& normalizer) {
  const JsonField section = file["added_tokens"];
  const JsonField numbered = config["added_tokens_decoder"];
  // Only a config from before added_tokens_decoder is overridden by special_tokens_map.json.
  const JsonField map_file = JsonField::read_file_if_present(folder / "special_tokens_map.json");
  const JsonField overrides = numbered.is_present() ? config : map_file;

  TokenList list(vocabulary);
  if (section.is_present()) {
    for (const JsonField& field : section.items()) {
      list.set(read_token(field, /*always_special=*/false));
    }
  }
  if (numbered.is_present()) add_numbered_tokens(numbered, list);

  AddedVocabulary added;
  for (const std::string_view role : kRoles) {
    JsonField token = overrides[role].is_present() ? overrides[role] : config[role];
    // Format 2 can name them itself.
    if (!token.is_present() && file["role_to_token"].is_present()) {
      token = file["role_to_token"][role];
    }
    const auto id = add_special_token(token, list);
    if (role == "eos_token") added.eos_token = id;
  }
  add_extra_tokens(config, list);
  add_extra_tokens(overrides, list);

  added.tokens = list.take();
  for (AddedToken& token : added.tokens) {
    if (token.normalized) token.content = normalizer(token.content);
    if (token.content.size() <= kMostTokenBytes) continue;
    fail("the added token {} in {} has {} bytes, but may have at most {}", token.id,
         folder.string(), token.content.size(), kMostTokenBytes);
  }
  return added;
}

}  // namespace sailfin::tokenizing
