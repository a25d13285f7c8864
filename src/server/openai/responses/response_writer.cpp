#include "server/openai/responses/response_writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <utility>

#include "core/json_text.h"
#include "server/reply/logprobs.h"
#include "server/reply/random_id.h"

namespace sailfin {
namespace {

using Kind = ReplyBlock::Kind;
using ToolKind = ToolOrigin::Kind;

constexpr std::size_t kIdLength = 32;
constexpr std::string_view kInProgress = "in_progress";
constexpr std::string_view kCompleted = "completed";
constexpr std::string_view kIncomplete = "incomplete";
constexpr std::string_view kFailed = "failed";

Json logprobs_json(std::span<const TokenLogprobs> positions) {
  return std::move(chat_logprobs(positions, /*as_ids=*/false).at("content"));
}

/// The one part of a message or of reasoning.
Json part_json(const ReplyBlock& block) {
  if (block.kind == Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
  return {{"type", "output_text"},
          {"text", block.text},
          {"annotations", Json::array()},
          {"logprobs", logprobs_json(block.logprobs)}};
}

Json arguments_of(const ReplyBlock& call) { return parsed_arguments({.arguments = call.text}); }

/// If the model has not written the one string, the tool gets what it did write.
std::string custom_input_of(const ReplyBlock& call) {
  const Json arguments = arguments_of(call);
  const auto input = arguments.find(kCustomToolInput);
  return input != arguments.end() && input->is_string() ? input->get<std::string>() : call.text;
}

const char* id_prefix(Kind kind, ToolKind tool) {
  if (kind != Kind::kCall) return kind == Kind::kText ? "msg_" : "rs_";
  if (tool == ToolKind::kFunction) return "fc_";
  return tool == ToolKind::kCustom ? "ctc_" : "tsc_";
}

/// Those up to the end of the reasoning's closing marker. Without one, a call may have ended it.
std::size_t count_reasoning_tokens(std::span<const TokenId> tokens, const ReplyFormat& format,
                                   bool has_answer, const Engine& engine) {
  std::string text;
  std::vector<std::size_t> starts;
  for (const TokenId token : tokens) {
    starts.push_back(text.size());
    text += engine.token_bytes(token);
  }
  std::size_t end = text.find(format.reasoning->close);
  if (end != std::string::npos) {
    end += format.reasoning->close.size();
  } else if (has_answer && format.calls != nullptr) {
    end = text.find(format.calls->open);
  }
  return std::ranges::lower_bound(starts, end) - starts.begin();
}

Json raw_messages(std::span<const TokenId> tokens, const Engine& engine) {
  return Json::array({{{"type", "raw_message_tokens"},
                       {"message", engine.detokenize(tokens, /*skip_special_tokens=*/false)},
                       {"tokens", std::vector(tokens.begin(), tokens.end())}}});
}

}  // namespace

std::string response_error_body(const ApiError& error) {
  Json body = openai_error(error);
  if (error.message.starts_with("This model's maximum context length")) {
    body["code"] = "context_length_exceeded";
  }
  return to_text({{"error", body}});
}

ResponseWriter::ResponseWriter(ResponseOptions options, const Engine& engine)
    : BlockWriter(options.stream, kResponsesProtocol, options.format),
      options_(std::move(options)),
      engine_(engine),
      id_("resp_" + (options_.request_id.empty() ? random_id(kIdLength) : options_.request_id)),
      created_at_(std::time(nullptr)) {}

std::string ResponseWriter::begin_reply() {
  const std::string response = response_text(kInProgress, nullptr);
  const std::string created = response_event("created", response);
  return created + response_event(kInProgress, response);
}

std::string ResponseWriter::open_block() {
  const ReplyBlock& block = blocks().back();
  if (!is_shown(block)) return {};
  add_item(blocks().size() - 1);
  std::string events =
      item_event("output_item.added", {{"item", item_json(items_.back(), kInProgress)}});
  if (block.kind != Kind::kCall)
    events += item_event("content_part.added", {{"part", part_json(block)}});
  return events;
}

std::string ResponseWriter::extend_block(std::string_view text,
                                         std::span<const TokenLogprobs> logprobs) {
  const ReplyBlock& block = blocks().back();
  if (!is_shown(block)) return {};
  if (block.kind == Kind::kReasoning) return item_event("reasoning_text.delta", {{"delta", text}});
  if (block.kind == Kind::kText) {
    return item_event("output_text.delta",
                      {{"delta", text}, {"logprobs", logprobs_json(logprobs)}});
  }
  // What the other tools get is known only once their arguments can be parsed.
  if (items_.back().tool.kind != ToolKind::kFunction) return {};
  return item_event("function_call_arguments.delta", {{"delta", text}});
}

std::string ResponseWriter::close_block() {
  const ReplyBlock& block = blocks().back();
  if (!is_shown(block)) return {};
  const Item& item = items_.back();
  const Json whole = item_json(item, status_of(item));
  std::string events;
  if (block.kind != Kind::kCall) {
    const Json& part = whole.at("content").front();
    events += block.kind == Kind::kText
                  ? item_event("output_text.done",
                               {{"text", block.text}, {"logprobs", part.at("logprobs")}})
                  : item_event("reasoning_text.done", {{"text", block.text}});
    events += item_event("content_part.done", {{"part", part}});
  } else if (item.tool.kind == ToolKind::kFunction) {
    events += item_event("function_call_arguments.done",
                         {{"name", item.tool.name}, {"arguments", block.text}});
  } else if (item.tool.kind == ToolKind::kCustom) {
    events += item_event("custom_tool_call_input.delta", {{"delta", whole.at("input")}});
    events += item_event("custom_tool_call_input.done", {{"input", whole.at("input")}});
  }
  return events + item_event("output_item.done", {{"item", whole}});
}

std::string ResponseWriter::end_reply() {
  return response_event(final_status(), response_text(final_status(), nullptr));
}

std::string ResponseWriter::whole_reply() {
  for (std::size_t block = 0; block < blocks().size(); ++block) {
    if (is_shown(blocks()[block])) add_item(block);
  }
  return response_text(final_status(), nullptr);
}

std::string ResponseWriter::failure_events(const ApiError& error) {
  const std::string events = event_count_ == 0 ? begin_reply() : "";
  const char* code = error.status == HttpStatus::kBadRequest ? "invalid_prompt" : "server_error";
  return events + response_event(kFailed, response_text(kFailed, {{"code", code},
                                                                  {"message", error.message}}));
}

bool ResponseWriter::is_shown(const ReplyBlock& block) const {
  return block.kind != Kind::kReasoning || options_.includes_reasoning;
}

void ResponseWriter::add_item(std::size_t block) {
  const ReplyBlock& shown = blocks()[block];
  Item item = {.block = block};
  if (shown.kind == Kind::kCall) {
    // A model may call a tool that it does not have, which is the client's to tell it.
    const auto origin = options_.tools.find(shown.name);
    item.tool = origin != options_.tools.end() ? origin->second : ToolOrigin{.name = shown.name};
    item.call_id = new_call_id(*options_.format.calls, "call_");
  }
  item.id = id_prefix(shown.kind, item.tool.kind) + random_id(kIdLength);
  items_.push_back(std::move(item));
}

Json ResponseWriter::item_json(const Item& item, std::string_view status) const {
  const ReplyBlock& block = blocks()[item.block];
  Json json = {{"id", item.id}, {"status", status}};
  if (block.kind != Kind::kCall) {
    json.update(block.kind == Kind::kText
                    ? Json{{"type", "message"}, {"role", "assistant"}}
                    : Json{{"type", "reasoning"}, {"summary", Json::array()}});
    json["content"] = block.text.empty() ? Json::array() : Json::array({part_json(block)});
    return json;
  }
  json["call_id"] = item.call_id;
  if (item.tool.kind == ToolKind::kSearch) {
    json.update({{"type", "tool_search_call"},
                 {"execution", "client"},
                 {"arguments", arguments_of(block)}});
    return json;
  }
  json.update(item.tool.kind == ToolKind::kCustom
                  ? Json{{"type", "custom_tool_call"}, {"input", custom_input_of(block)}}
                  : Json{{"type", "function_call"}, {"arguments", block.text}});
  json["name"] = item.tool.name;
  if (!item.tool.name_space.empty()) json["namespace"] = item.tool.name_space;
  return json;
}

/// Of an item that is being closed, or has been.
std::string_view ResponseWriter::status_of(const Item& item) const {
  return is_complete() && item.block + 1 == blocks().size() ? final_status() : kCompleted;
}

std::string_view ResponseWriter::final_status() const {
  return totals().finish_reason == FinishReason::kLength ? kIncomplete : kCompleted;
}

Json ResponseWriter::usage() const {
  const std::vector<TokenId>& tokens = totals().tokens;
  const bool has_reasoned = !blocks().empty() && blocks().front().kind == Kind::kReasoning;
  const std::size_t reasoning =
      has_reasoned ? count_reasoning_tokens(tokens, options_.format, blocks().size() > 1, engine_)
                   : 0;
  return {{"input_tokens", options_.prompt.size()},
          {"input_tokens_details",
           {{"cached_tokens", totals().cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", tokens.size()},
          {"output_tokens_details", {{"reasoning_tokens", reasoning}}},
          {"total_tokens", options_.prompt.size() + tokens.size()}};
}

std::string ResponseWriter::response_text(std::string_view status, const Json& error) const {
  Json output = Json::array();
  for (const Item& item : items_) {
    const bool has_failed = status == kFailed && item.block + 1 == blocks().size();
    output.push_back(item_json(item, has_failed ? kIncomplete : status_of(item)));
  }
  Json response = {{"id", id_},
                   {"object", "response"},
                   {"created_at", created_at_},
                   {"completed_at", status == kCompleted ? Json(std::time(nullptr)) : Json()},
                   {"model", options_.model},
                   {"status", status},
                   {"error", error},
                   {"incomplete_details",
                    status == kIncomplete ? Json{{"reason", "max_output_tokens"}} : Json()},
                   {"usage", status == kInProgress ? Json() : usage()}};
  if (options_.shows_tokens) {
    response["input_messages"] = raw_messages(options_.prompt, engine_);
    response["output_messages"] = raw_messages(totals().tokens, engine_);
  }
  response["output"] = std::move(output);
  std::string text = to_text(response);
  text.back() = ',';
  return text.append(options_.settings, 1);
}

std::string ResponseWriter::response_event(std::string_view name, const std::string& response) {
  const std::string type = fmt::format("response.{}", name);
  return named_event(type, fmt::format(R"({{"type":"{}","sequence_number":{},"response":{}}})",
                                       type, event_count_++, response));
}

std::string ResponseWriter::item_event(std::string_view name, const Json& members) {
  Json event = {{"type", fmt::format("response.{}", name)},
                {"sequence_number", event_count_++},
                {"output_index", items_.size() - 1}};
  if (!members.contains("item")) {
    event["item_id"] = items_.back().id;
    if (blocks().back().kind != Kind::kCall) event["content_index"] = 0;
  }
  event.update(members);
  return named_event(event);
}

}  // namespace sailfin
