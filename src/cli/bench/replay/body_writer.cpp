#include "cli/bench/replay/body_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin::bench {
namespace {

/// More than any model has. The table takes 32 bytes for each.
constexpr int kLargestVocabulary = 1 << 22;
constexpr std::size_t kUsualTokenBytes = 8;

/// SplitMix64's output function.
std::uint64_t mixed(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

std::vector<std::string> ids_below(int vocab_size) {
  if (vocab_size > kLargestVocabulary) {
    fail("--vocab-size must be at most {} in a replay, not {}", kLargestVocabulary, vocab_size);
  }
  std::vector<std::string> ids(vocab_size);
  for (int id = 0; id < vocab_size; ++id) ids[id] = fmt::format("{},", id);
  return ids;
}

/// Decoded random ids would come back from the server's tokenizer as other and more tokens.
std::vector<std::string> words_below(int vocab_size, const Tokenizer& tokenizer) {
  const auto is_letter = [](char byte) { return byte >= 'a' && byte <= 'z'; };
  const std::string lead = "a";
  std::vector<TokenId> expected = tokenizer.encode(lead, /*add_special_tokens=*/false);
  expected.emplace_back();
  std::vector<std::string> words;
  for (TokenId id = 0; id < std::min(vocab_size, kLargestVocabulary); ++id) {
    const std::string word(tokenizer.token_bytes(id));
    if (word.size() < 2 || word[0] != ' ' ||
        !std::all_of(word.begin() + 1, word.end(), is_letter)) {
      continue;
    }
    expected.back() = id;
    if (tokenizer.encode(lead + word, /*add_special_tokens=*/false) == expected) {
      words.push_back(word);
    }
  }
  if (words.size() < 2) {
    fail(
        "the tokenizer has too few whole words below --vocab-size {} to write chats with: raise "
        "that, or replay token ids with --backend openai",
        vocab_size);
  }
  return words;
}

const char* prompt_key(const BodyOptions& options) {
  return options.is_chat ? "messages" : "prompt";
}

/// A trace does not say which tokens are a recorded reply. It is taken to open the new ones, if the
/// turn goes on from its parent and not from a part of it.
int reply_end(const Conversation& conversation, const Turn& turn) {
  if (turn.parent < 0) return 0;
  constexpr int kLongestUnsharedTail = 256;
  const Turn& parent = conversation.turns[turn.parent];
  if (parent.input_len - turn.shared_len > kLongestUnsharedTail) return turn.shared_len;
  return std::min(turn.shared_len + parent.output_len, turn.input_len - 1);
}

}  // namespace

BodyWriter::BodyWriter(BodyOptions options, int vocab_size)
    : BodyWriter(std::move(options), ids_below(vocab_size)) {}

BodyWriter::BodyWriter(BodyOptions options, int vocab_size, const Tokenizer& tokenizer)
    : BodyWriter(std::move(options), words_below(vocab_size, tokenizer)) {}

BodyWriter::BodyWriter(BodyOptions options, std::vector<std::string> spellings)
    : options_(std::move(options)), spellings_(std::move(spellings)) {
  if (extra_fields(options_).contains(prompt_key(options_))) {
    fail("--extra-body cannot set {} in a replay", prompt_key(options_));
  }
}

std::string BodyWriter::write(const Conversation& conversation, int turn, int output_len,
                              std::uint64_t salt) const {
  Json fields = request_body({.output_len = output_len}, options_);
  fields.erase(prompt_key(options_));
  std::string body = to_text(fields);
  body.reserve(body.size() + kUsualTokenBytes * conversation.turns[turn].input_len);
  body.pop_back();
  body += fmt::format(R"({}"{}":[)", fields.empty() ? "" : ",", prompt_key(options_));
  options_.is_chat ? write_messages(conversation, turn, salt, body)
                   : write_ids(conversation, turn, salt, body);
  body += "]}";
  return body;
}

void BodyWriter::write_ids(const Conversation& conversation, int turn, std::uint64_t salt,
                           std::string& body) const {
  for (const Segment& segment :
       segments_of(conversation, turn, conversation.turns[turn].input_len)) {
    write_tokens(segment.turn, conversation.turns[segment.turn].shared_len, segment.end, salt,
                 body);
  }
  body.pop_back();
}

void BodyWriter::write_messages(const Conversation& conversation, int turn, std::uint64_t salt,
                                std::string& body) const {
  const int input_len = conversation.turns[turn].input_len;
  // Templates want roles that alternate, and that start and end with the user.
  body += R"({"role":"user","content":")";
  bool is_in_reply = false;
  const auto write_part = [&](int owner, int begin, int end, bool is_reply) {
    if (begin == end) return;
    if (std::exchange(is_in_reply, is_reply) != is_reply) {
      body += fmt::format(R"("}},{{"role":"{}","content":")", is_reply ? "assistant" : "user");
    }
    write_tokens(owner, begin, end, salt, body);
  };
  for (const auto& [owner, end] : segments_of(conversation, turn, input_len)) {
    const int begin = conversation.turns[owner].shared_len;
    const int split = std::clamp(reply_end(conversation, conversation.turns[owner]), begin,
                                 std::min(end, input_len - 1));
    write_part(owner, begin, split, /*is_reply=*/true);
    write_part(owner, split, end, /*is_reply=*/false);
  }
  body += "\"}";
}

void BodyWriter::write_tokens(int turn, int begin, int end, std::uint64_t salt,
                              std::string& body) const {
  const std::uint64_t origin = mixed(mixed(salt) + turn);
  for (int position = begin; position < end; ++position) {
    // Scales 32 random bits to the table's size, without a division.
    body += spellings_[(mixed(origin + position) >> 32) * spellings_.size() >> 32];
  }
}

}  // namespace sailfin::bench
