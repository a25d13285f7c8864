#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/syntax/format.h"
#include "core/range.h"
#include "sailfin/request.h"

namespace sailfin {

/// What a reply may have to repeat of a prompt.
struct ReplyPrompt {
  std::vector<TokenId> tokens;
  /// Goes before the generated text. Empty without `echo`.
  std::string echo_text;
  /// With echoed logprobs: the first token has no score, so no Output brings its bytes.
  std::string first_token_bytes;
  /// The tokens that echoed logprobs list.
  Range shown;
};

/// The request fields that shape the reply and that the Engine never sees.
struct ReplyOptions {
  bool is_chat = false;
  std::string model;
  /// The client's own, or empty.
  std::string request_id;
  /// Who speaks in a chat reply.
  std::string role = "assistant";
  ReplyFormat format;
  bool includes_reasoning = true;
  std::vector<ReplyPrompt> prompts;
  std::int64_t choices_per_prompt = 1;

  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool logprobs = false;
  bool echo_logprobs = false;
  std::int64_t echo_alternatives = 0;
  /// The field `prompt_logprobs`.
  std::optional<std::int64_t> prompt_alternatives;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  /// With `return_prompt_text`.
  std::optional<std::string> prompt_text;
  /// When the request was submitted, if the reply is to have `metrics`.
  std::optional<std::chrono::steady_clock::time_point> timed_from;
  /// If another server is to decode: gives the JSON of `kv_transfer_params`, once all has ended.
  std::function<std::string(int dp_rank)> offer_pages;
};

}  // namespace sailfin
