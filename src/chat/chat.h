#pragma once

#include <string>
#include <vector>

#include "chat/chat_request.h"
#include "chat/chat_style.h"
#include "chat/syntax/reply_parser.h"
#include "sailfin/engine.h"

/// The way from a ChatRequest to the Engine. A ReplyParser leads back, to ChatEvents.
namespace sailfin {

struct PreparedChat {
  Request request;
  /// For the ReplyParser of each choice.
  ReplyFormat format;
};

// These throw RequestError.
/// The text of the prompt.
std::string render_chat(const ChatRequest& chat, const Engine& engine, const ChatStyle& style);
/// All its tokens, however many.
std::vector<TokenId> tokenize_whole_chat(const ChatRequest& chat, const Engine& engine,
                                         const ChatStyle& style);
PreparedChat prepare_chat(const ChatRequest& chat, const Engine& engine, const ChatStyle& style);

}  // namespace sailfin
