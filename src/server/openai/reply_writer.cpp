#include "server/openai/reply_writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <iterator>
#include <utility>

#include "core/json_text.h"
#include "server/reply/random_id.h"

namespace sailfin {
namespace {

std::string opening_of(const ReplyOptions& options) {
  const char* chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  constexpr std::size_t kIdLength = 32;
  const std::string id = (options.is_chat ? "chatcmpl-" : "cmpl-") +
                         (options.request_id.empty() ? random_id(kIdLength) : options.request_id);
  return fmt::format(R"({{"id":{},"object":"{}","created":{},"model":{},"choices":[)", to_text(id),
                     options.is_chat ? chat_object : "text_completion", std::time(nullptr),
                     to_text(options.model));
}

template <typename T>
void move_to_end(std::vector<T>& source, std::vector<T>& target) {
  target.insert(target.end(), std::make_move_iterator(source.begin()),
                std::make_move_iterator(source.end()));
}

Json finish_reason_of(const Output& output, bool has_calls) {
  if (output.finish_reason == FinishReason::kNone) return nullptr;
  if (output.finish_reason == FinishReason::kLength) return "length";
  return has_calls ? "tool_calls" : "stop";
}

Json stop_reason_of(const Output& output) {
  if (output.stop_string) return *output.stop_string;
  return output.stop_token ? Json(*output.stop_token) : Json();
}

Json usage_of(std::int64_t prompt_tokens, std::int64_t completion_tokens,
              std::int64_t cached_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", completion_tokens},
          {"total_tokens", prompt_tokens + completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens}}}};
}

}  // namespace

ReplyWriter::ReplyWriter(ReplyOptions options)
    : OutputWriter(options.stream, options.choices_per_prompt),
      options_(std::move(options)),
      opening_(opening_of(options_)),
      unfinished_(options_.prompts.size() * options_.choices_per_prompt) {
  if (options_.timed_from && unfinished_ == 1) timer_.emplace(*options_.timed_from);
  choices_.reserve(unfinished_);
  while (choices_.size() < unfinished_) {
    choices_.push_back({.logprobs = CompletionLogprobs(options_.return_tokens_as_token_ids),
                        .message = MessageWriter(options_)});
  }
}

void ReplyWriter::append_after_run(std::string& events) {
  if (!is_complete() || !options_.include_usage) return;
  events += fmt::format("data: {}]{}}}\n\n", opening_, closing_members());
}

void ReplyWriter::add(Output output, std::string& events) {
  const std::size_t index = output.request * options_.choices_per_prompt + output.choice;
  Choice& choice = choices_.at(index);
  choice.token_count += std::ssize(output.tokens);
  choice.cached_tokens = std::max(choice.cached_tokens, output.cached_tokens);
  if (output.finish_reason != FinishReason::kNone) --unfinished_;
  if (timer_) timer_->observe(output);
  dp_rank_ = output.dp_rank;

  Output& unsent = choice.unsent;
  unsent.text += output.text;
  move_to_end(output.tokens, unsent.tokens);
  add_prompt_scores(std::move(output.prompt_logprobs), prompt_of(index).shown, choice);
  move_to_end(output.logprobs, unsent.logprobs);
  unsent.finish_reason = output.finish_reason;
  unsent.stop_string = std::move(output.stop_string);
  unsent.stop_token = output.stop_token;
  if (options_.stream) append_chunk(index, events);
}

void ReplyWriter::add_prompt_scores(std::vector<TokenLogprobs> scores, const Range& shown,
                                    Choice& choice) const {
  if (options_.prompt_alternatives && !scores.empty()) choice.prompt_scores = scores;
  if (!options_.echo_logprobs || scores.empty()) return;
  // The first token has no score.
  scores.resize(std::max<std::int64_t>(shown.end() - 1, 0));
  scores.erase(scores.begin(), scores.begin() + std::max<std::int64_t>(shown.first - 1, 0));
  for (TokenLogprobs& position : scores) position.top.resize(options_.echo_alternatives);
  move_to_end(scores, choice.unsent.logprobs);
}

void ReplyWriter::append_chunk(std::size_t index, std::string& events) {
  fmt::format_to(std::back_inserter(events), "data: {}{}]", opening_, to_text(take_choice(index)));
  if (!std::exchange(has_sent_chunk_, true)) events += chat_prompt_members(choices_[index]);
  choices_[index].prompt_scores = std::vector<TokenLogprobs>();
  if (options_.continuous_usage) {
    const Choice& choice = choices_[index];
    const std::int64_t prompt_tokens = std::ssize(prompt_of(index).tokens);
    events += ",\"usage\":";
    events += to_text(usage_of(prompt_tokens, choice.token_count, choice.cached_tokens));
  }
  events += "}\n\n";
}

std::string ReplyWriter::whole_choice(std::size_t index) {
  std::string text = to_text(take_choice(index));
  // A chat lists those of its first choice at the end.
  if (index > 0) choices_[index].prompt_scores = std::vector<TokenLogprobs>();
  return text;
}

ReplyWriter::Envelope ReplyWriter::envelope() {
  std::string members = chat_prompt_members(choices_.front()) + closing_members();
  if (options_.offer_pages) members += ",\"kv_transfer_params\":" + options_.offer_pages(dp_rank_);
  return {opening_, fmt::format("]{}}}", members)};
}

Json ReplyWriter::take_choice(std::size_t index) {
  Choice& choice = choices_[index];
  Output unsent = std::exchange(choice.unsent, {});
  const bool is_first = !std::exchange(choice.has_begun, true);
  const ReplyPrompt& prompt = prompt_of(index);
  const std::string echo = is_first ? prompt.echo_text : "";

  // Growing this object would copy its members.
  constexpr std::size_t kMostMembers = 8;
  Json::object_t json;
  json.reserve(kMostMembers);
  json["index"] = index;
  bool has_content = !unsent.text.empty();
  if (options_.is_chat) {
    Json& message = json[options_.stream ? "delta" : "message"];
    if (is_first) message["role"] = options_.role;
    choice.message.write(options_, echo, unsent.text, unsent.finish_reason != FinishReason::kNone,
                         message);
    has_content =
        message["content"].is_string() && !message["content"].get_ref<std::string&>().empty();
  } else {
    json["text"] = echo + unsent.text;
  }
  if (timer_ && options_.stream && has_content) timer_->note_content();
  json["logprobs"] = logprobs_of(index, unsent, is_first);
  json["finish_reason"] = finish_reason_of(unsent, choice.message.has_calls());
  json["stop_reason"] = stop_reason_of(unsent);
  if (!options_.stream) {
    // The openai SDK has attributes for vLLM's own keys only if they are there.
    json["token_ids"] = nullptr;
    if (!options_.is_chat) {
      json["prompt_token_ids"] = nullptr;
      json["prompt_logprobs"] = nullptr;
    }
  }
  if (options_.return_token_ids) {
    json["token_ids"] = unsent.tokens;
    if (is_first && !options_.is_chat) json["prompt_token_ids"] = prompt.tokens;
  }
  if (is_first && !options_.is_chat && options_.prompt_alternatives) {
    json["prompt_logprobs"] =
        prompt_logprobs(std::exchange(choice.prompt_scores, {}), *options_.prompt_alternatives);
  }
  return json;
}

Json ReplyWriter::logprobs_of(std::size_t index, const Output& unsent, bool is_first) {
  if (!options_.logprobs) return nullptr;
  if (options_.is_chat) return chat_logprobs(unsent.logprobs, options_.return_tokens_as_token_ids);
  const ReplyPrompt& prompt = prompt_of(index);
  const Logprob first_token{.token = prompt.tokens.front(), .bytes = prompt.first_token_bytes};
  const bool shows_prompt =
      is_first && options_.echo_logprobs && prompt.shown.first == 0 && prompt.shown.count > 0;
  return choices_[index].logprobs.next(shows_prompt ? &first_token : nullptr, unsent.logprobs);
}

std::string ReplyWriter::chat_prompt_members(const Choice& choice) const {
  std::string members;
  if (!options_.is_chat) return members;
  const auto add = [&](const char* name, const Json& value) {
    if (value.is_null() && options_.stream) return;
    members += fmt::format(",\"{}\":{}", name, to_text(value));
  };
  const std::optional<std::int64_t>& alternatives = options_.prompt_alternatives;
  add("prompt_token_ids",
      options_.return_token_ids ? Json(options_.prompts.front().tokens) : Json());
  add("prompt_logprobs",
      alternatives ? prompt_logprobs(choice.prompt_scores, *alternatives) : Json());
  add("prompt_text", options_.prompt_text ? Json(*options_.prompt_text) : Json());
  return members;
}

std::string ReplyWriter::closing_members() const {
  std::string members = ",\"usage\":" + to_text(total_usage());
  if (timer_) members += ",\"metrics\":" + to_text(timer_->metrics(options_.stream));
  return members;
}

Json ReplyWriter::total_usage() const {
  std::int64_t prompt_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::int64_t cached_tokens = 0;
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    completion_tokens += choices_[index].token_count;
    if (index % options_.choices_per_prompt != 0) continue;  // A prompt counts once.
    prompt_tokens += std::ssize(prompt_of(index).tokens);
    cached_tokens += choices_[index].cached_tokens;
  }
  return usage_of(prompt_tokens, completion_tokens, cached_tokens);
}

const ReplyPrompt& ReplyWriter::prompt_of(std::size_t index) const {
  return options_.prompts[index / options_.choices_per_prompt];
}

}  // namespace sailfin
