#include "server/sglang_writer.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>
#include <utility>

#include "server/json_text.h"
#include "server/logprobs.h"
#include "server/random_id.h"

namespace sailfin {
namespace {

Json finish_reason_of(const Output& output, const Json& tokens) {
  if (output.finish_reason == FinishReason::kNone) return nullptr;
  if (output.finish_reason == FinishReason::kLength)
    return {{"type", "length"}, {"length", tokens.size()}};
  return {{"type", "stop"},
          {"matched", output.stop_string ? Json(*output.stop_string) : tokens.back()}};
}

class SglangWriter final : public OutputWriter {
 public:
  explicit SglangWriter(SglangReplyOptions options)
      : OutputWriter(options.stream),
        options_(std::move(options)),
        choices_(options_.prompts.size() * options_.choices_per_prompt),
        unfinished_(choices_.size()) {}

 private:
  void add(Output output, std::string& /*events*/) override {
    const std::size_t index = output.request * options_.choices_per_prompt + output.choice;
    Json& choice = choices_.at(index);
    if (choice.is_null()) choice = first_state(output, index);
    Json& tokens = choice["output_ids"];
    Json& meta = choice["meta_info"];
    choice["text"].get_ref<std::string&>() += output.text;
    for (const TokenId token : output.tokens) tokens.push_back(token);
    for (const TokenLogprobs& position : output.logprobs) append(position, "output", meta);
    meta["completion_tokens"] = tokens.size();
    meta["finish_reason"] = finish_reason_of(output, tokens);
    if (output.finish_reason != FinishReason::kNone) --unfinished_;
    changed_.insert(index);
  }

  /// One event for a whole run, or those for a slow client would grow with the square of its lag.
  void append_after_run(std::string& events) override {
    for (const std::size_t index : std::exchange(changed_, {})) {
      events += fmt::format("data: {}\n\n", to_text(choices_[index]));
    }
  }

  bool keeps_all() const override { return true; }
  bool is_complete() const override { return unfinished_ == 0; }

  std::string whole_body() override {
    return to_text(options_.is_batch ? Json(choices_) : choices_.front());
  }

  Json first_state(const Output& output, std::size_t index) const {
    constexpr std::size_t kIdLength = 32;
    const std::vector<TokenId>& prompt = options_.prompts[output.request];
    const std::vector<std::string>& ids = options_.ids;
    Json meta = {{"id", ids.empty() ? random_id(kIdLength) : ids[output.request % ids.size()]},
                 {"prompt_tokens", prompt.size()},
                 {"cached_tokens", output.cached_tokens}};
    for (const char* side : {"input", "output"}) {
      if (options_.logprobs) meta[key(side, "token")] = Json::array();
      if (options_.logprobs && options_.top_logprobs) meta[key(side, "top")] = Json::array();
    }
    const std::size_t first = options_.first_scored.value_or(std::ssize(prompt));
    if (first < prompt.size()) {
      // As in SGLang, the first position that is listed has no score.
      meta[key("input", "token")].push_back({nullptr, prompt[first], nullptr});
      if (options_.top_logprobs) meta[key("input", "top")].push_back(nullptr);
    }
    for (std::size_t i = first; i < output.prompt_logprobs.size(); ++i) {
      append(output.prompt_logprobs[i], "input", meta);
    }
    Json choice = {{"text", ""}, {"output_ids", Json::array()}, {"meta_info", std::move(meta)}};
    if (options_.is_batch && options_.stream) choice["index"] = index;
    return choice;
  }

  static std::string key(const char* side, const char* kind) {
    return fmt::format("{}_{}_logprobs", side, kind);
  }

  void append(const TokenLogprobs& position, const char* side, Json& meta) const {
    const auto triple = [&](const Logprob& entry) {
      return Json::array({finite_logprob(entry), entry.token,
                          options_.text_in_logprobs ? Json(entry.bytes) : Json()});
    };
    meta[key(side, "token")].push_back(triple(position.chosen));
    if (!options_.top_logprobs) return;
    Json& top = meta[key(side, "top")].emplace_back(Json::array());
    for (const Logprob& entry : position.top) top.push_back(triple(entry));
  }

  SglangReplyOptions options_;
  std::vector<Json> choices_;
  std::size_t unfinished_;
  std::set<std::size_t> changed_;
};

}  // namespace

std::unique_ptr<OutputWriter> make_sglang_writer(SglangReplyOptions options) {
  return std::make_unique<SglangWriter>(std::move(options));
}

}  // namespace sailfin
