#include "text/tokenizer/tokenizer.h"

#include "core/error.h"
#include "text/tokenizer/chunk_cache.h"
#include "text/tokenizer/chunks.h"
#include "text/tokenizer/class_rules.h"
#include "text/tokenizer/read_added_tokens.h"
#include "text/tokenizer/read_pipeline.h"
#include "text/tokenizer/stream_decoder.h"
#include "text/tokenizer/tiktoken.h"
#include "text/tokenizer/token_model.h"
#include "text/tokenizer/utf8.h"

namespace sailfin {

using tokenizing::FramePart;
using tokenizing::Seam;

namespace {

constexpr const char* kJsonFile = "tokenizer.json";

TypedTokens fill(const tokenizing::Frame& frame, std::span<const TokenId> first,
                 std::span<const TokenId> second, bool add_special_tokens) {
  TypedTokens filled;
  for (const FramePart& part : frame) {
    if (part.token >= 0 && !add_special_tokens) continue;
    const auto tokens = part.token == FramePart::kFirstText    ? first
                        : part.token == FramePart::kSecondText ? second
                                                               : std::span(&part.token, 1);
    filled.tokens.insert(filled.tokens.end(), tokens.begin(), tokens.end());
    if (part.type == 0 && filled.types.empty()) continue;
    filled.types.resize(filled.tokens.size() - tokens.size());
    filled.types.resize(filled.tokens.size(), part.type);
  }
  return filled;
}

}  // namespace

/// Text passes through: added tokens, normalizer, normalized added tokens, pre-tokenizer, model.
struct Tokenizer::Parts {
  Parts(tokenizing::TokenModel read, const JsonField& file, const JsonField& settings,
        const std::filesystem::path& folder)
      : model(std::move(read)),
        steps(tokenizing::read_steps_as_transformers(file, settings, folder)),
        added(tokenizing::read_added_tokens(file, settings, folder, model.vocabulary(),
                                            steps.normalizer)),
        raw_splitter(added.tokens, /*normalized=*/false),
        normalized_splitter(added.tokens, /*normalized=*/true),
        texts(model.vocabulary(), added.tokens, steps.decoder) {}

  /// `cache` may be null.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              const ChunkCache::Scope* cache) const {
    if (!tokenizing::is_valid_utf8(text)) reject("prompt", "the text is not valid UTF-8");
    std::vector<TokenId> tokens;
    for (const auto& piece : raw_splitter.split(text)) {
      const bool is_first = piece.text.data() == text.data();
      if (piece.token) {
        tokens.push_back(*piece.token);
      } else if (cache != nullptr) {
        encode_in_chunks(piece.text, is_first, *cache, tokens);
      } else {
        encode_piece(piece.text, is_first, tokens);
      }
    }
    if (!add_special_tokens || steps.frames.single.size() == 1) return tokens;
    return fill(steps.frames.single, tokens, {}, /*add_special_tokens=*/true).tokens;
  }

  /// A chunk after a seam starts with the character before it, which takes whatever the steps put
  /// at the start of a text. That character's own ids are then dropped.
  void encode_in_chunks(std::string_view text, bool is_first, const ChunkCache::Scope& cache,
                        std::vector<TokenId>& tokens) const {
    using Context = ChunkCache::Context;
    Context context = is_first ? Context::kNothing : Context::kAddedToken;
    for (std::size_t overlap = 0; overlap < text.size(); context = Context::kSeam) {
      const std::string_view chunk =
          text.substr(0, tokenizing::first_chunk_size(text, cache.least_chunk_bytes(),
                                                      [this](Seam seam) { return may_cut(seam); }));
      if (!cache.find(chunk, context, tokens)) {
        std::vector<TokenId> dropped;
        if (overlap > 0) encode_piece(chunk.substr(0, overlap), /*is_first=*/false, dropped);
        std::vector<TokenId> all;
        encode_piece(chunk, context == Context::kNothing, all);
        const auto own = std::span(all).subspan(dropped.size());
        cache.keep(chunk, context, own);
        tokens.insert(tokens.end(), own.begin(), own.end());
      }
      overlap = tokenizing::last_character(chunk).size;
      text.remove_prefix(chunk.size() - overlap);
    }
  }

  bool may_cut(Seam seam) const {
    using tokenizing::SeamFate;
    if (steps.normalizer.seam_rule(seam) == SeamFate::kLost) return false;
    if (normalized_splitter.follow(seam) == SeamFate::kLost) return false;
    const SeamFate fate = steps.pre_tokenizer.seam_rule(seam);
    return fate == SeamFate::kParted || (fate == SeamFate::kPassed && model.parts_at(seam));
  }

  /// For the text between two added tokens.
  void encode_piece(std::string_view text, bool is_first, std::vector<TokenId>& tokens) const {
    encode_normalized(steps.normalizer(text), is_first, tokens);
  }

  void encode_normalized(std::string_view text, bool is_first, std::vector<TokenId>& tokens) const {
    for (const auto& piece : normalized_splitter.split(text)) {
      if (piece.token) {
        tokens.push_back(*piece.token);
      } else {
        std::vector<tokenizing::Word> words;
        steps.pre_tokenizer.split(
            {std::string(piece.text), is_first && piece.text.data() == text.data()}, words);
        model.encode(words, tokens);
      }
    }
  }

  tokenizing::TokenModel model;
  tokenizing::Steps steps;
  tokenizing::AddedVocabulary added;
  tokenizing::AddedTokenSplitter raw_splitter;
  tokenizing::AddedTokenSplitter normalized_splitter;
  tokenizing::TokenTexts texts;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  using tokenizing::TokenModel;
  const JsonField settings = JsonField::read_file_if_present(folder / "tokenizer_config.json");
  if (exists(folder / kJsonFile) || !exists(folder / tokenizing::kTiktokenFile)) {
    const JsonField file = JsonField::read_file(folder / kJsonFile);
    parts_ = std::make_unique<const Parts>(TokenModel(file), file, settings, folder);
    return;
  }
  TokenModel model(tokenizing::read_tiktoken(folder / tokenizing::kTiktokenFile));
  const JsonField file =
      tokenizing::steps_around_tiktoken(settings, model.vocabulary().entries().size());
  parts_ = std::make_unique<const Parts>(std::move(model), file, settings, folder);
}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return parts_->encode(text, add_special_tokens, nullptr);
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       ChunkCache& cache, std::string_view salt) const {
  if (!cache.suits(text)) return encode(text, add_special_tokens);
  const ChunkCache::Scope scope(cache, salt);
  return parts_->encode(text, add_special_tokens, &scope);
}

TypedTokens Tokenizer::frame(std::span<const TokenId> text, bool add_special_tokens) const {
  return fill(parts_->steps.frames.single, text, {}, add_special_tokens);
}

TypedTokens Tokenizer::frame(std::span<const TokenId> first, std::span<const TokenId> second,
                             bool add_special_tokens) const {
  const std::optional<tokenizing::Frame>& pair = parts_->steps.frames.pair;
  if (!pair) reject("prompt", "the post_processor of tokenizer.json has no template for a pair");
  return fill(*pair, first, second, add_special_tokens);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  StreamDecoder decoder(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += decoder.push(token);
  return text += decoder.finish();
}

std::string_view Tokenizer::token_bytes(TokenId token) const { return texts().find(token).bytes; }

std::string_view Tokenizer::token_spelling(TokenId token) const {
  return texts().find(token).spelling;
}

std::vector<TokenId> Tokenizer::eos_tokens() const {
  if (const auto eos = parts_->added.eos_token) return {*eos};
  return {};
}

std::optional<TokenId> Tokenizer::find_token(std::string_view spelling) const {
  for (const tokenizing::AddedToken& token : parts_->added.tokens) {
    if (token.content == spelling) return token.id;
  }
  return parts_->model.vocabulary().find(spelling);
}

const tokenizing::TokenTexts& Tokenizer::texts() const { return parts_->texts; }

}  // namespace sailfin
