#pragma once

#include <set>
#include <string>
#include <vector>

#include "chat/chat_style.h"
#include "core/json_field.h"
#include "sailfin/engine.h"
#include "server/openai/responses/response_tools.h"

namespace sailfin {

/// What shapes a reply of the Responses API, and the Engine never sees.
struct ResponseOptions {
  std::string model;
  /// The client's own, or empty.
  std::string request_id;
  /// The JSON object of the settings that a response repeats. It is text because a stream has it
  /// three times, and an agent's tools are large.
  std::string settings;
  ReplyFormat format;
  ToolOrigins tools;
  std::vector<TokenId> prompt;
  bool stream = false;
  bool includes_reasoning = true;
  /// vLLM's `enable_response_messages`.
  bool shows_tokens = false;
};

/// A request to /v1/responses, tokenized and ready to submit.
struct ResponseRequest {
  Request request;
  ResponseOptions reply;
  /// The types of the tools that the model does not see.
  std::set<std::string> skipped_tools;
};

/// Throws RequestError.
ResponseRequest read_response_request(const JsonField& fields, const Engine& engine,
                                      const ChatStyle& style);

/// Whether the request has a constraint, well-formed or not.
bool response_has_constraint(const JsonField& fields);

/// Renames the field in an error from the chat layer or the Engine to the one that the client sent.
RequestError in_response_terms(const RequestError& error, const JsonField& fields);

}  // namespace sailfin
