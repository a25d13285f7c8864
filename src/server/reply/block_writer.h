#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/syntax/reply_parser.h"
#include "server/reply/output_writer.h"

namespace sailfin {

/// A run of reasoning, a run of text, or one tool call.
struct ReplyBlock {
  enum class Kind : std::uint8_t { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  /// So far. Of a call, the JSON of its arguments, which may be cut off or missing.
  std::string text;
  /// Of a call: the name of its tool.
  std::string name;
  /// Of text, if they were asked for.
  std::vector<TokenLogprobs> logprobs;
};

/// Writes the one choice of a chat for a protocol whose reply is a list of blocks, and whose stream
/// opens, extends and closes them one at a time.
class BlockWriter : public OutputWriter {
 protected:
  BlockWriter(bool is_stream, const Protocol& protocol, const ReplyFormat& format)
      : OutputWriter(is_stream, /*choices_per_prompt=*/1, protocol), parser_(format) {}

  /// So far. Those of the hooks below that are about a block mean the last.
  const std::vector<ReplyBlock>& blocks() const { return blocks_; }
  /// The tokens so far, how many of the prompt were cached, and how the reply has ended, if it has.
  const Output& totals() const { return totals_; }
  bool is_complete() const final { return totals_.finish_reason != FinishReason::kNone; }

 private:
  // These are called only in a stream, and give its events.
  /// With the first Output, which says how much of the prompt was cached.
  virtual std::string begin_reply() = 0;
  /// The block has no text yet.
  virtual std::string open_block() = 0;
  /// The block has just gained these.
  virtual std::string extend_block(std::string_view text,
                                   std::span<const TokenLogprobs> logprobs) = 0;
  /// is_complete() says whether the reply ends with this block.
  virtual std::string close_block() = 0;
  virtual std::string end_reply() = 0;

  /// Outside a stream, the body of the reply that has ended.
  virtual std::string whole_reply() = 0;

  void add(Output output, std::string& events) final;
  void add_piece(const ChatEvent& event, std::string& events);
  bool keeps_all() const final { return true; }
  std::string whole_choice(std::size_t /*index*/) final { return whole_reply(); }
  Envelope envelope() final { return {}; }
  void append_after_run(std::string& /*events*/) override {}

  ReplyParser parser_;
  std::vector<ReplyBlock> blocks_;
  Output totals_;
  /// Of the tokens whose text the parser still holds back.
  std::vector<TokenLogprobs> held_logprobs_;
  bool has_begun_ = false;
};

}  // namespace sailfin
