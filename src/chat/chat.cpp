#include "chat/chat.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "chat/chat_constraint.h"
#include "chat/formats/formats.h"
#include "core/error.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {
namespace {

using Ending = ChatRequest::Ending;
using Mode = ToolChoice::Mode;

/// The request's own variables win. As in vLLM, an effort also sets the switch of templates that
/// know no degrees.
void add_reasoning_variables(const ChatRequest& chat, const ChatStyle& style, Json& variables) {
  std::optional<std::string> effort = chat.reasoning_effort;
  if (effort && style.efforts.contains(*effort)) effort = style.efforts.at(*effort);
  std::optional<ReasoningMode> mode = chat.reasoning_mode;
  if (!mode && effort == "none") mode = ReasoningMode::kDisabled;
  if (style.reasoning != nullptr) {
    const auto& known = style.reasoning->efforts;
    const auto nearest =
        known.find(mode == ReasoningMode::kDisabled ? "none" : effort.value_or(""));
    if (nearest != known.end()) effort = nearest->second;
  }
  if (effort) variables["reasoning_effort"] = *effort;
  if (mode || effort) {
    variables.emplace("enable_thinking", mode != ReasoningMode::kDisabled);
  }
  // What DeepSeek-V3.1 and Kimi K2.5 call the switch.
  if (variables.contains("enable_thinking")) {
    variables.emplace("thinking", Json(variables["enable_thinking"]));
  }
  if (mode && style.reasoning != nullptr && !style.reasoning->mode_variable.empty()) {
    constexpr std::array kNames = {"enabled", "adaptive", "disabled"};
    variables.emplace(std::string(style.reasoning->mode_variable),
                      kNames.at(static_cast<int>(*mode)));
  }
}

Json variables_of(const ChatRequest& chat, const ChatStyle& style) {
  Json variables = chat.template_variables ? *chat.template_variables : Json::object();
  if (!chat.tools.empty()) {
    Json& tools = variables["tools"] = Json::array();
    for (const Tool& tool : chat.tools) tools.push_back(*tool.definition);
  }
  add_reasoning_variables(chat, style, variables);
  return variables;
}

enum class ReasoningState : std::uint8_t { kAhead, kOpen, kOver };

ReasoningState reasoning_state(const ChatRequest& chat, std::string_view prompt,
                               const ReasoningFormat& format) {
  if (format.has_channels) {
    return chat.ending == Ending::kInFinalMessage ? ReasoningState::kOver : ReasoningState::kAhead;
  }
  prompt = without_trailing_spaces(prompt);
  if (prompt.ends_with(format.open)) return ReasoningState::kOpen;
  if (prompt.ends_with(format.close)) return ReasoningState::kOver;
  if (chat.ending != Ending::kInFinalMessage) return ReasoningState::kAhead;
  const std::string_view begun = without_leading_spaces(chat.messages.back().content);
  const bool is_open = begun.starts_with(format.open) && begun.find(format.close) == begun.npos;
  return is_open ? ReasoningState::kOpen : ReasoningState::kAhead;
}

const CallFormat* choose_calls(const ChatRequest& chat, const ChatStyle& style) {
  const Mode mode = chat.tool_choice.mode;
  if (chat.tools.empty() && mode == Mode::kRequired) {
    reject("tool_choice", "tool_choice asks for a call, but there are no tools");
  }
  if (chat.tools.empty() || mode == Mode::kNone) return nullptr;
  if (style.calls != nullptr) return style.calls;
  if (mode == Mode::kRequired) {
    if (style.reasoning != nullptr && style.reasoning->has_channels) return &harmony_calls();
    // Llama 3's calls are plain JSON, which any model can be made to write.
    return &llama3_calls();
  }
  reject("tools",
         "this model's tool calls cannot be read: its chat template has none, or has them in an "
         "unknown syntax; see --tool-call-parser, set tool_choice to required, or leave tools out");
}

Reasoning reasoning_of(const ChatRequest& chat, const ReplyFormat& format) {
  Reasoning reasoning = {.end = std::string(format.reasoning->close),
                         .token_budget = chat.reasoning_budget,
                         .has_channels = format.reasoning->has_channels};
  if (!format.is_reasoning_open) reasoning.start = format.reasoning->open;
  if (format.calls != nullptr) reasoning.answer_starts.emplace_back(format.calls->open);
  return reasoning;
}

/// Whether skipping special tokens would drop one of the format's markers.
bool has_special_markers(const ReplyFormat& format, const Engine& engine) {
  std::vector<std::string_view> markers;
  if (format.reasoning != nullptr) markers = {format.reasoning->open, format.reasoning->close};
  if (format.calls != nullptr) markers.push_back(format.calls->open);
  return std::ranges::any_of(markers, [&](std::string_view marker) {
    const std::vector<TokenId> tokens = engine.tokenize(marker, /*add_special_tokens=*/false);
    return engine.detokenize(tokens, /*skip_special_tokens=*/true).find(marker) ==
           std::string::npos;
  });
}

void add_instruction(std::string_view instruction, std::vector<Message>& messages) {
  if (messages.front().role != "system") messages.insert(messages.begin(), {.role = "system"});
  std::string& text = messages.front().content;
  text.append(text.empty() ? "" : "\n\n").append(instruction);
}

/// A result follows the latest calls that have its id, in their order.
void replace_ids(const CallFormat& format, std::vector<Message>& messages) {
  std::multimap<std::string, std::string> unanswered;
  int count = 0;
  for (Message& message : messages) {
    if (!message.calls.empty()) unanswered.clear();
    for (ToolCall& call : message.calls) {
      call.id = unanswered.emplace(call.id, format.id_in_prompt(call.name, count++))->second;
    }
    const auto call = unanswered.lower_bound(message.call_id);
    if (message.role != "tool" || call == unanswered.end() || call->first != message.call_id)
      continue;
    message.call_id = unanswered.extract(call).mapped();
  }
}

ReplyFormat reply_format_of(const ChatRequest& chat, const ChatStyle& style,
                            std::string_view prompt) {
  ReplyFormat format = {.reasoning = style.reasoning,
                        .separates_reasoning = chat.separates_reasoning &&
                                               style.reasoning != nullptr &&
                                               !style.reasoning->stays_in_content,
                        .calls = choose_calls(chat, style),
                        .tools = std::make_shared<const Tools>(chat.tools),
                        .allows_parallel_calls = chat.tool_choice.allows_parallel_calls,
                        .has_calls_or_content = excludes_calls(chat.sampling.constraint)};
  // Its calls cannot be found without its channels.
  if (format.calls != nullptr && format.calls->has_channels)
    format.reasoning = &harmony_reasoning();
  if (format.reasoning != nullptr) {
    const ReasoningState state = reasoning_state(chat, prompt, *format.reasoning);
    format.is_reasoning_open = state == ReasoningState::kOpen;
    format.is_reasoning_over = state == ReasoningState::kOver;
  }
  return format;
}

void stop_at_token(std::string_view spelling, const Engine& engine, SamplingParams& params) {
  if (spelling.empty() || params.ignore_eos) return;
  const std::vector<TokenId> tokens = engine.tokenize(spelling, /*add_special_tokens=*/false);
  if (tokens.size() == 1) params.stop_token_ids.push_back(tokens.front());
}

/// Reads the chat's images, and gives them their places in the request's prompt.
void add_images(const ChatRequest& chat, const Engine& engine, Request& request) try {
  request.images = engine.read_images(chat.images, chat.tokenizing.cache_salt);
  request.prompt = engine.expand_placeholders(std::move(request.prompt), request.images);
} catch (const RequestError& error) {
  throw RequestError("messages", error.what());
}

Request tokenize_chat(const ChatRequest& chat, std::string_view prompt, const Engine& engine) {
  Tokenizing how = chat.tokenizing;
  if (!chat.images.empty()) how.most_tokens.reset();
  Request request = {.prompt = tokenize_prompt(prompt, how, "messages", engine).tokens};
  add_images(chat, engine, request);
  if (const auto most = chat.tokenizing.most_tokens; most && std::ssize(request.prompt) > *most) {
    reject("messages",
           "a prompt with images cannot be truncated, and this one has {} tokens > {} maximum",
           request.prompt.size(), *most);
  }
  return request;
}

}  // namespace

std::string render_chat(const ChatRequest& chat, const Engine& engine, const ChatStyle& style) {
  if (!chat.own_template.empty() && !style.trusts_templates) {
    reject("chat_template",
           "chat_template needs a server with --trust-request-chat-template; leave it out");
  }
  ParsedConversation conversation = {
      .messages = chat.messages,
      .variables = variables_of(chat, style),
      .add_generation_prompt = chat.ending == Ending::kInNewTurn,
      .continue_final_message = chat.ending == Ending::kInFinalMessage,
      .chat_template = chat.own_template};
  if (style.calls != nullptr && !style.calls->instruction.empty() && !chat.tools.empty() &&
      chat.tool_choice.mode != Mode::kNone) {
    add_instruction(style.calls->instruction, conversation.messages);
  }
  if (style.calls != nullptr && style.calls->id_in_prompt != nullptr) {
    replace_ids(*style.calls, conversation.messages);
  }
  return engine.apply_chat_template(std::move(conversation));
}

std::vector<TokenId> tokenize_whole_chat(const ChatRequest& chat, const Engine& engine,
                                         const ChatStyle& style) {
  Request request = {.prompt = engine.tokenize(render_chat(chat, engine, style),
                                               chat.tokenizing.add_special_tokens,
                                               chat.tokenizing.cache_salt)};
  add_images(chat, engine, request);
  return std::move(request.prompt);
}

PreparedChat prepare_chat(const ChatRequest& chat, const Engine& engine, const ChatStyle& style) {
  const std::string prompt = render_chat(chat, engine, style);
  Request request = tokenize_chat(chat, prompt, engine);
  request.sampling = chat.sampling;
  ReplyFormat format = reply_format_of(chat, style, prompt);
  SamplingParams& params = request.sampling;
  params.constraint = constraint_of(chat, format);
  if (style.calls != nullptr) stop_at_token(style.calls->stop, engine, params);
  if (format.reasoning != nullptr) {
    if (!format.is_reasoning_over) params.reasoning = reasoning_of(chat, format);
  } else if (chat.reasoning_budget) {
    reject("thinking_token_budget",
           "thinking_token_budget needs a model whose reasoning can be found; see "
           "--reasoning-parser, or leave it out");
  }
  if (has_special_markers(format, engine)) params.skip_special_tokens = false;
  return {std::move(request), std::move(format)};
}

}  // namespace sailfin
