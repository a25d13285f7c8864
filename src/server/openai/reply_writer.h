#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "sailfin/output.h"
#include "server/openai/message_writer.h"
#include "server/openai/reply_options.h"
#include "server/openai/reply_timer.h"
#include "server/reply/logprobs.h"
#include "server/reply/output_writer.h"

namespace sailfin {

/// Writes OpenAI's replies.
class ReplyWriter final : public OutputWriter {
 public:
  explicit ReplyWriter(ReplyOptions options);

 private:
  struct Choice {
    CompletionLogprobs logprobs;
    MessageWriter message;
    /// What has come and has not been sent. Its logprobs begin with the prompt's.
    Output unsent;
    /// For the field `prompt_logprobs`, until they are sent.
    std::vector<TokenLogprobs> prompt_scores;
    std::int64_t token_count = 0;
    int cached_tokens = 0;
    bool has_begun = false;
  };

  void add(Output output, std::string& events) override;
  bool is_complete() const override { return unfinished_ == 0; }
  std::string whole_choice(std::size_t index) override;
  Envelope envelope() override;
  void append_after_run(std::string& events) override;

  void add_prompt_scores(std::vector<TokenLogprobs> scores, const Range& shown,
                         Choice& choice) const;
  void append_chunk(std::size_t index, std::string& events);
  /// The JSON of what is unsent of a choice, which then counts as sent.
  Json take_choice(std::size_t index);
  Json logprobs_of(std::size_t index, const Output& unsent, bool is_first);
  /// What a chat reply says of its prompt beside its choices, each member after a comma.
  std::string chat_prompt_members(const Choice& choice) const;
  /// The usage and the timings, in the same way.
  std::string closing_members() const;
  Json total_usage() const;
  const ReplyPrompt& prompt_of(std::size_t index) const;

  ReplyOptions options_;
  /// The text that opens the body or any chunk, up to the `[` of its choices.
  std::string opening_;
  std::vector<Choice> choices_;
  std::size_t unfinished_;
  std::optional<ReplyTimer> timer_;
  bool has_sent_chunk_ = false;
  /// That of the latest Output.
  int dp_rank_ = 0;
};

}  // namespace sailfin
