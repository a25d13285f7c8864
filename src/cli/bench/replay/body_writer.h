#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/bench/replay/conversation.h"
#include "cli/bench/request_body.h"

namespace sailfin {
class Tokenizer;
}  // namespace sailfin

namespace sailfin::bench {

/// Writes the requests of conversations while the clock runs, so it builds no tree of JSON for a
/// prompt. A token is a hash of its place: a prefix comes out the same each time without being
/// kept.
class BodyWriter {
 public:
  /// Completions of token ids below `vocab_size`. Both throw Error.
  BodyWriter(BodyOptions options, int vocab_size);
  /// Chats, of those words below `vocab_size` that are one token wherever they stand.
  BodyWriter(BodyOptions options, int vocab_size, const Tokenizer& tokenizer);

  /// Prompts with different salts have nothing in common.
  std::string write(const Conversation& conversation, int turn, int output_len,
                    std::uint64_t salt) const;

 private:
  BodyWriter(BodyOptions options, std::vector<std::string> spellings);

  void write_ids(const Conversation& conversation, int turn, std::uint64_t salt,
                 std::string& body) const;
  void write_messages(const Conversation& conversation, int turn, std::uint64_t salt,
                      std::string& body) const;
  void write_tokens(int turn, int begin, int end, std::uint64_t salt, std::string& body) const;

  BodyOptions options_;
  /// Each token as a body has it: "12," or " word".
  std::vector<std::string> spellings_;
};

}  // namespace sailfin::bench
