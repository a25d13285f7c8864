#include "server/sglang/sglang_writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "core/json_text.h"
#include "server/reply/logprobs.h"
#include "server/reply/random_id.h"

namespace sailfin {
namespace {

/// Adds to the text of a JSON array that lacks its brackets.
void append_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

/// The logprobs of the prompt or of the reply.
struct Scores {
  std::string chosen;
  std::string top;
};

/// Its lists are kept as text, which is a tenth the size of JSON values, and is quickly repeated.
struct ChoiceSoFar {
  std::string id;
  int cached_tokens = 0;
  std::string text;
  std::string tokens;
  std::int64_t token_count = 0;
  Scores input;
  Scores output;
  /// Empty until it ends.
  std::string finish_reason;
};

Json finish_reason_of(const Output& output, std::int64_t token_count) {
  if (output.finish_reason == FinishReason::kLength) {
    return {{"type", "length"}, {"length", token_count}};
  }
  Json matched;
  if (!output.tokens.empty()) matched = output.tokens.back();
  if (output.stop_string) matched = *output.stop_string;
  return {{"type", "stop"}, {"matched", std::move(matched)}};
}

class SglangWriter final : public OutputWriter {
 public:
  explicit SglangWriter(SglangReplyOptions options)
      : OutputWriter(options.stream, options.choices_per_prompt),
        options_(std::move(options)),
        unfinished_(options_.prompts.size() * options_.choices_per_prompt) {}

 private:
  void add(Output output, std::string& /*events*/) override {
    const std::size_t index = output.request * options_.choices_per_prompt + output.choice;
    if (!choices_.contains(index)) choices_[index] = first_state(output);
    ChoiceSoFar& choice = choices_[index];
    choice.text += output.text;
    for (const TokenId token : output.tokens) append_item(choice.tokens, std::to_string(token));
    choice.token_count += std::ssize(output.tokens);
    for (const TokenLogprobs& position : output.logprobs) append(position, choice.output);
    if (output.finish_reason != FinishReason::kNone) {
      choice.finish_reason = to_text(finish_reason_of(output, choice.token_count));
      --unfinished_;
    }
    if (options_.stream) changed_.insert(index);
  }

  /// One event for a whole run, or those for a slow client would grow with the square of its lag.
  void append_after_run(std::string& events) override {
    for (const std::size_t index : std::exchange(changed_, {})) {
      fmt::format_to(std::back_inserter(events), "data: {}\n\n", whole_choice(index));
    }
  }

  bool keeps_all() const override { return true; }
  bool is_complete() const override { return unfinished_ == 0; }
  Envelope envelope() override { return options_.is_batch ? Envelope{"[", "]"} : Envelope(); }

  std::string whole_choice(std::size_t index) override {
    const ChoiceSoFar& choice = choices_.at(index);
    const bool has_ended = !choice.finish_reason.empty();
    std::string json = fmt::format(
        R"({{"text":{},"output_ids":[{}],"meta_info":{{"id":{},"prompt_tokens":{},)"
        R"("cached_tokens":{})",
        to_text(choice.text), choice.tokens, to_text(choice.id),
        options_.prompts[index / options_.choices_per_prompt].size(), choice.cached_tokens);
    append_members("input", choice.input, json);
    append_members("output", choice.output, json);
    json += fmt::format(R"(,"completion_tokens":{},"finish_reason":{}}})", choice.token_count,
                        has_ended ? choice.finish_reason : "null");
    if (options_.is_batch && options_.stream) json += fmt::format(R"(,"index":{})", index);
    json += '}';
    if (has_ended) choices_.erase(index);
    return json;
  }

  void append_members(const char* side, const Scores& scores, std::string& json) const {
    if (!options_.logprobs) return;
    const auto end = std::back_inserter(json);
    fmt::format_to(end, R"(,"{}_token_logprobs":[{}])", side, scores.chosen);
    if (options_.top_logprobs) fmt::format_to(end, R"(,"{}_top_logprobs":[{}])", side, scores.top);
  }

  ChoiceSoFar first_state(const Output& output) const {
    constexpr std::size_t kIdLength = 32;
    const std::vector<TokenId>& prompt = options_.prompts[output.request];
    const std::vector<std::string>& ids = options_.ids;
    ChoiceSoFar choice = {
        .id = ids.empty() ? random_id(kIdLength) : ids[output.request % ids.size()],
        .cached_tokens = output.cached_tokens};
    const std::size_t first = options_.first_scored.value_or(std::ssize(prompt));
    // As in SGLang, the first position that is listed has no score.
    if (first < prompt.size())
      choice.input = {fmt::format("[null,{},null]", prompt[first]), "null"};
    for (std::size_t i = first; i < output.prompt_logprobs.size(); ++i) {
      append(output.prompt_logprobs[i], choice.input);
    }
    return choice;
  }

  void append(const TokenLogprobs& position, Scores& scores) const {
    const auto triple = [&](const Logprob& entry) {
      return Json::array({finite_logprob(entry), entry.token,
                          options_.text_in_logprobs ? Json(entry.bytes) : Json()});
    };
    append_item(scores.chosen, to_text(triple(position.chosen)));
    if (!options_.top_logprobs) return;
    Json top = Json::array();
    for (const Logprob& entry : position.top) top.push_back(triple(entry));
    append_item(scores.top, to_text(top));
  }

  SglangReplyOptions options_;
  std::size_t unfinished_;
  /// By their index, from their first Output until their last has been written.
  std::map<std::size_t, ChoiceSoFar> choices_;
  std::set<std::size_t> changed_;
};

}  // namespace

std::unique_ptr<OutputWriter> make_sglang_writer(SglangReplyOptions options) {
  return std::make_unique<SglangWriter>(std::move(options));
}

}  // namespace sailfin
