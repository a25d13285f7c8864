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
  choices_.reserve(unfinished_);
  while (choices_.size() < unfinished_) {
    choices_.push_back({.logprobs = CompletionLogprobs(options_.return_tokens_as_token_ids),
                        .message = MessageWriter(options_)});
  }
}

void ReplyWriter::append_after_run(std::string& events) {
  if (!is_complete() || !options_.include_usage) return;
  events += fmt::format("data: {}],\"usage\":{}}}\n\n", opening_, to_text(total_usage()));
}

void ReplyWriter::add(Output output, std::string& events) {
  const std::size_t index = output.request * options_.choices_per_prompt + output.choice;
  Choice& choice = choices_.at(index);
  choice.token_count += std::ssize(output.tokens);
  choice.cached_tokens = std::max(choice.cached_tokens, output.cached_tokens);
  if (output.finish_reason != FinishReason::kNone) --unfinished_;

  Output& unsent = choice.unsent;
  unsent.text += output.text;
  move_to_end(output.tokens, unsent.tokens);
  add_prompt_scores(std::move(output.prompt_logprobs), choice);
  move_to_end(output.logprobs, unsent.logprobs);
  unsent.finish_reason = output.finish_reason;
  unsent.stop_string = std::move(output.stop_string);
  unsent.stop_token = output.stop_token;
  if (options_.stream) append_chunk(index, events);
}

void ReplyWriter::add_prompt_scores(std::vector<TokenLogprobs> scores, Choice& choice) const {
  if (options_.prompt_alternatives && !scores.empty()) choice.prompt_scores = scores;
  if (!options_.echo_logprobs) return;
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
  return {opening_, fmt::format("]{},\"usage\":{}}}", chat_prompt_members(choices_.front()),
                                to_text(total_usage()))};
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
  if (options_.is_chat) {
    Json& message = json[options_.stream ? "delta" : "message"];
    if (is_first) message["role"] = options_.role;
    choice.message.write(options_, echo, unsent.text, unsent.finish_reason != FinishReason::kNone,
                         message);
  } else {
    json["text"] = echo + unsent.text;
  }
  json["logprobs"] = logprobs_of(index, unsent, is_first);
  json["finish_reason"] = finish_reason_of(unsent, choice.message.has_calls());
  json["stop_reason"] = stop_reason_of(unsent);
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
  const bool shows_prompt = is_first && options_.echo_logprobs;
  return choices_[index].logprobs.next(shows_prompt ? &first_token : nullptr, unsent.logprobs);
}

std::string ReplyWriter::chat_prompt_members(const Choice& choice) const {
  std::string members;
  if (!options_.is_chat) return members;
  if (options_.return_token_ids) {
    members += ",\"prompt_token_ids\":" + to_text(options_.prompts.front().tokens);
  }
  if (options_.prompt_alternatives) {
    members += ",\"prompt_logprobs\":" +
               to_text(prompt_logprobs(choice.prompt_scores, *options_.prompt_alternatives));
  }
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
