#include "server/anthropic/messages_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/json_text.h"
#include "server/reply/block_writer.h"
#include "server/reply/random_id.h"
#include "text/template/messages.h"

namespace sailfin::anthropic {
namespace {

using Kind = ReplyBlock::Kind;

constexpr std::size_t kIdLength = 32;
/// Clients drop thinking that has none. Nothing checks it when it comes back.
constexpr const char* kSignature = "unsigned";

const char* error_type(HttpStatus status) {
  if (status == HttpStatus::kUnauthorized) return "authentication_error";
  if (status == HttpStatus::kForbidden) return "permission_error";
  if (status == HttpStatus::kNotFound) return "not_found_error";
  if (status == HttpStatus::kUnavailable) return "overloaded_error";
  return status == HttpStatus::kInternalError ? "api_error" : "invalid_request_error";
}

/// Nothing if the call was cut off, or the model wrote no JSON object.
std::optional<Json> input_of(const ReplyBlock& call) {
  Json input = parsed_arguments({.arguments = call.text});
  if (!input.is_object()) return std::nullopt;
  return input;
}

class MessagesWriter final : public BlockWriter {
 public:
  explicit MessagesWriter(Reply reply)
      : BlockWriter(reply.stream, kProtocol, reply.format), reply_(std::move(reply)) {}

 private:
  std::string begin_reply() override {
    const Json begun = message({{"stop_reason", nullptr}, {"stop_sequence", nullptr}}, usage(0));
    return named_event({{"type", "message_start"}, {"message", begun}});
  }

  std::string open_block() override {
    return block_event("content_block_start", {{"content_block", json_of(blocks().back())}});
  }

  std::string extend_block(std::string_view text,
                           std::span<const TokenLogprobs> /*logprobs*/) override {
    const Kind kind = blocks().back().kind;
    if (kind == Kind::kText) return delta_event("text_delta", "text", text);
    return kind == Kind::kCall ? delta_event("input_json_delta", "partial_json", text)
                               : delta_event("thinking_delta", "thinking", text);
  }

  std::string close_block() override {
    const bool is_signed = !blocks().empty() && blocks().back().kind == Kind::kReasoning;
    return (is_signed ? delta_event("signature_delta", "signature", kSignature) : "") +
           block_event("content_block_stop", Json::object());
  }

  std::string end_reply() override {
    std::string events;
    if (blocks().empty()) {
      events = block_event("content_block_start", {{"content_block", json_of({})}}) + close_block();
    }
    const Json used = usage(output_tokens());
    return events + named_event({{"type", "message_delta"}, {"delta", ending()}, {"usage", used}}) +
           named_event({{"type", "message_stop"}});
  }

  std::string whole_reply() override {
    Json whole = message(ending(), usage(output_tokens()));
    if (reply_.only_fills_cache) return to_text(whole);
    for (const ReplyBlock& block : blocks()) whole["content"].push_back(json_of(block));
    // Clients take the first block for granted.
    if (blocks().empty()) whole["content"].push_back(json_of({}));
    return to_text(whole);
  }

  std::string block_event(const char* type, const Json& members) const {
    if (reply_.only_fills_cache) return {};
    Json event = {{"type", type}, {"index", std::max<std::size_t>(blocks().size(), 1) - 1}};
    event.update(members);
    return named_event(event);
  }

  std::string delta_event(const char* type, const char* key, std::string_view text) const {
    return block_event("content_block_delta", {{"delta", {{"type", type}, {key, text}}}});
  }

  /// Each call of this gives a tool call a new id.
  Json json_of(const ReplyBlock& block) const {
    if (block.kind == Kind::kText) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::kReasoning) {
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", is_stream() ? "" : kSignature}};
    }
    return {{"type", "tool_use"},
            {"id", new_call_id(*reply_.format.calls, "toolu_")},
            {"name", block.name},
            // An empty object could pass for a valid call.
            {"input", input_of(block).value_or(Json{{"unparsed", block.text}})}};
  }

  /// Without its content.
  Json message(const Json& ending, Json usage) const {
    const std::string& own_id = reply_.request_id;
    Json json = {{"id", "msg_" + (own_id.empty() ? random_id(kIdLength) : own_id)},
                 {"type", "message"},
                 {"role", "assistant"},
                 {"model", reply_.model},
                 {"content", Json::array()}};
    json.update(ending);
    json["usage"] = std::move(usage);
    return json;
  }

  Json ending() const {
    const std::string_view reason = stop_reason();
    const Json sequence = reason == "stop_sequence" ? Json(totals().stop_string.value()) : Json();
    return {{"stop_reason", reason}, {"stop_sequence", sequence}};
  }

  std::string_view stop_reason() const {
    if (totals().finish_reason == FinishReason::kLength || reply_.only_fills_cache)
      return "max_tokens";
    const bool has_calls = std::ranges::count(blocks(), Kind::kCall, &ReplyBlock::kind) > 0;
    if (!totals().stop_string) return has_calls ? "tool_use" : "end_turn";
    if (!has_calls) return "stop_sequence";
    // A client runs the calls on "tool_use", and must not run one that the stop has cut off.
    const ReplyBlock& last = blocks().back();
    const bool is_cut = last.kind == Kind::kCall && (last.text.empty() || !input_of(last));
    return is_cut ? "stop_sequence" : "tool_use";
  }

  std::size_t output_tokens() const { return reply_.only_fills_cache ? 0 : totals().tokens.size(); }

  /// The three counts of the input add up to the prompt.
  Json usage(std::size_t output_tokens) const {
    const std::int64_t read = totals().cached_tokens;
    const std::int64_t written = std::max<std::int64_t>(reply_.reusable_tokens - read, 0);
    return {{"input_tokens", reply_.prompt_tokens - read - written},
            {"cache_creation_input_tokens", written},
            {"cache_read_input_tokens", read},
            {"output_tokens", output_tokens}};
  }

  Reply reply_;
};

}  // namespace

std::string error_body(const ApiError& error) {
  // This shape has no other place for the field.
  const bool names_field = error.message.find(error.param) != std::string::npos;
  const std::string message = names_field ? error.message : error.param + ": " + error.message;
  Json inner = {{"type", error_type(error.status)}, {"message", message}};
  // The SDK's tool runner asks for a thread by default, and on this code goes on without one.
  if (error.param == "thread") inner["details"] = {{"error_code", "thread_unsupported_request"}};
  return to_text({{"type", "error"}, {"error", std::move(inner)}});
}

std::unique_ptr<OutputWriter> make_writer(Reply reply) {
  return std::make_unique<MessagesWriter>(std::move(reply));
}

}  // namespace sailfin::anthropic
