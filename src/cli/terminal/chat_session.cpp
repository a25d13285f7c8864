#include "cli/terminal/chat_session.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string_view>
#include <utility>

#include "cli/terminal/interruption.h"
#include "cli/terminal/printable.h"
#include "core/error.h"
#include "core/json_text.h"
#include "images/image_file.h"
#include "images/sources/data_url.h"
#include "server/request/fields.h"

namespace sailfin::terminal {
namespace {

constexpr const char* kChatRoute = "/v1/chat/completions";
/// One request is open at a time.
constexpr LocalApi::Ticket kTicket = 0;
/// The history may not take the last quarter of the context from a reply.
constexpr int kReplyShare = 4;

/// Throws Error if it is one. A template can put any text into the message.
Json read_reply(std::string_view text) {
  Json reply = parse_json(text, "the reply");
  const JsonField error = JsonField(reply, "the reply")["error"];
  if (error.is_present()) throw Error(printable(error["message"].text()));
  return reply;
}

std::vector<Json> chunks_of(const ResponsePart& part) {
  if (part.status != HttpStatus::kOk) return {read_reply(part.body)};
  constexpr std::string_view kStart = "data: {";
  std::vector<Json> chunks;
  for (std::string_view rest = part.body; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.starts_with(kStart)) chunks.push_back(read_reply(line.substr(kStart.size() - 1)));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return chunks;
}

Json content_of(const std::string& text, const std::vector<std::string>& images) {
  if (images.empty()) return text;
  Json parts = Json::array();
  for (const std::string& url : images) {
    parts.push_back({{"type", "image_url"}, {"image_url", {{"url", url}}}});
  }
  parts.push_back({{"type", "text"}, {"text", text}});
  return parts;
}

}  // namespace

ChatSession::ChatSession(LocalApi& api, Screen& screen, ChatSettings settings,
                         std::optional<int> context)
    : api_(api),
      screen_(screen),
      settings_(std::move(settings)),
      knows_context_(context.has_value()),
      context_(context.value_or(std::numeric_limits<int>::max())) {
  ask(kChatRoute, request_for(messages_of({}, {.question = "?"})));
}

void ChatSession::say(const std::string& message) {
  Turn turn = {.question = message, .images = std::exchange(attached_, {})};
  const int wanted = std::min(settings_.max_tokens.value_or(context_), context_ / kReplyShare);
  std::span<const Turn> kept = turns_;
  int room = room_after(messages_of(kept, turn));
  while (room < wanted && !kept.empty()) {
    kept = kept.subspan(1);
    room = room_after(messages_of(kept, turn));
  }
  if (room < 1) {
    fail("the message leaves no room for a reply in the context of {} tokens; shorten it by {}",
         context_, 1 - room);
  }
  const std::size_t forgotten = turns_.size() - kept.size();
  if (forgotten > 0) {
    screen_.note(fmt::format("The context of {} tokens is full, so the oldest {} forgotten",
                             context_,
                             forgotten == 1 ? "turn is" : fmt::format("{} turns are", forgotten)));
  }

  Json request = request_for(messages_of(kept, turn));
  const bool is_limited = settings_.max_tokens && *settings_.max_tokens < room;
  if (is_limited) request["max_tokens"] = *settings_.max_tokens;
  const std::optional<std::string> finish_reason = stream_reply(request, turn);
  screen_.end_reply();
  if (!finish_reason) screen_.note("Stopped");
  if (finish_reason == "length") {
    screen_.note(is_limited ? "The reply was cut at --max-tokens"
                            : "The reply filled the context. Say more to go on, or /clear");
  }
  turns_.erase(turns_.begin(), turns_.begin() + static_cast<std::ptrdiff_t>(forgotten));
  if (finish_reason || !turn.answer.empty()) turns_.push_back(std::move(turn));
}

void ChatSession::attach(const std::string& path) {
  constexpr std::uintmax_t kMostBytes = 32 << 20;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read {}: {}", path, error.message());
  if (size > kMostBytes) fail("{} has more than {} bytes; scale it down", path, kMostBytes);
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    fail("cannot read {}", path);
  }
  const std::string_view type = ImageFile::media_type_of(bytes);
  if (type.empty()) fail("{} is no JPEG, PNG, WebP or GIF; convert it to one of those", path);
  attached_.push_back(make_data_url(type, bytes));
}

Json ChatSession::messages_of(std::span<const Turn> turns, const Turn& next) const {
  Json messages = Json::array();
  const auto add = [&](const char* role, const Json& content) {
    messages.push_back({{"role", role}, {"content", content}});
  };
  if (!settings_.system_prompt.empty()) add("system", settings_.system_prompt);
  for (const Turn& turn : turns) {
    add("user", content_of(turn.question, turn.images));
    add("assistant", turn.answer);
    // The template decides whether the model sees it again.
    if (!turn.reasoning.empty()) messages.back()["reasoning"] = turn.reasoning;
  }
  add("user", content_of(next.question, next.images));
  return messages;
}

Json ChatSession::request_for(const Json& messages) const {
  Json request = {{"messages", messages}, {"stream", true}};
  if (!settings_.model.empty()) request["model"] = settings_.model;
  const auto set = [&](const char* field, const auto& value) {
    if (value) request[field] = *value;
  };
  set("temperature", settings_.temperature);
  set("top_p", settings_.top_p);
  set("top_k", settings_.top_k);
  set("min_p", settings_.min_p);
  set("repetition_penalty", settings_.repetition_penalty);
  return request;
}

ResponsePart ChatSession::ask(const char* path, const Json& request) {
  api_.post(kTicket, path, to_text(request));
  std::vector<LocalApi::Arrival> arrivals;
  while (arrivals.empty() && take_interruption() == 0) arrivals = api_.wait();
  api_.cancel(kTicket);
  if (arrivals.empty()) fail("stopped before the server answered");
  ResponsePart& part = arrivals.front().part;
  if (part.status != HttpStatus::kOk) read_reply(part.body);
  return std::move(part);
}

int ChatSession::room_after(const Json& messages) {
  if (!knows_context_) return context_;
  const Json reply = read_reply(ask("/tokenize", {{"messages", messages}}).body);
  const JsonField count = JsonField(reply, "the reply")["count"];
  return context_ - static_cast<int>(count.integer(0, std::numeric_limits<int>::max()));
}

std::optional<std::string> ChatSession::stream_reply(const Json& request, Turn& turn) {
  api_.post(kTicket, kChatRoute, to_text(request));
  std::optional<std::string> finish_reason;
  while (api_.unfinished() > 0 && take_interruption() == 0) {
    for (const LocalApi::Arrival& arrival : api_.wait()) {
      for (const Json& chunk : chunks_of(arrival.part)) {
        const JsonField choices = JsonField(chunk, "the reply")["choices"];
        if (choices.size() == 0) continue;  // It has only the usage.
        const JsonField choice = choices[0];
        const JsonField delta = choice["delta"];
        const std::string reasoning =
            delta.text("reasoning").value_or(delta.text("reasoning_content").value_or(""));
        const std::string answer = delta.text("content").value_or("");
        screen_.reasoning(reasoning);
        screen_.answer(answer);
        turn.reasoning += reasoning;
        turn.answer += answer;
        finish_reason = choice.text("finish_reason");
      }
    }
  }
  api_.cancel(kTicket);
  return finish_reason;
}

}  // namespace sailfin::terminal
