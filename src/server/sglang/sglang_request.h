#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/engine.h"
#include "server/request/fields.h"

namespace sailfin {

/// The fields of /generate that shape its reply.
struct SglangReplyOptions {
  std::vector<std::vector<TokenId>> prompts;
  /// One for each prompt, or none.
  std::vector<std::string> ids;
  std::int64_t choices_per_prompt = 1;
  bool is_batch = false;
  bool stream = false;
  bool logprobs = false;
  bool top_logprobs = false;
  bool text_in_logprobs = false;
  /// The first position of a prompt to list logprobs for.
  std::optional<std::int64_t> first_scored;
};

struct SglangRequest {
  std::vector<Request> requests;
  SglangReplyOptions reply;
};

/// Throws RequestError, which names a field as /v1/completions would.
SglangRequest read_sglang_request(const JsonField& fields, const Engine& engine);

/// Renames such a field, or one of Engine::submit's, to the one that the client sent.
RequestError in_sglang_terms(const RequestError& error, const JsonField& fields);

}  // namespace sailfin
