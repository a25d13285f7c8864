#pragma once

#include <vector>

#include "chat/chat_style.h"
#include "sailfin/engine.h"
#include "server/openai/reply_options.h"
#include "server/request/fields.h"

namespace sailfin {

/// A request to either of the routes that generate, tokenized and ready to submit.
struct GenerationRequest {
  std::vector<Request> requests;
  ReplyOptions reply;
};

// These throw RequestError.
/// All but the length and the logprobs, which the routes spell differently.
SamplingParams read_sampling(const JsonField& fields);
GenerationRequest read_completion_request(const JsonField& fields, const Engine& engine);
GenerationRequest read_chat_request(const JsonField& fields, const Engine& engine,
                                    const ChatStyle& style);
/// The whole prompt, however long it is.
std::vector<TokenId> tokenize_chat(const JsonField& fields, const Engine& engine,
                                   const ChatStyle& style);

/// The same error about the field `name`, in its message too if that begins with the field.
RequestError renamed(const RequestError& error, const std::string& name);

/// Renames the field in an error from Engine::submit to the one that the client sent.
RequestError in_client_terms(const RequestError& error, const JsonField& fields, bool is_chat);

}  // namespace sailfin
