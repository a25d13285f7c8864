// SGLang's request is rewritten as a completion request, so that both obey one set of rules.

#include "server/sglang/sglang_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "server/openai/generation_request.h"
#include "server/reply/reply_size.h"
#include "server/request/constraints.h"
#include "server/request/prompts.h"
#include "server/request/scheduling_params.h"
#include "server/request/unsupported_fields.h"

namespace sailfin {
namespace {

constexpr std::int64_t kDefaultNewTokens = 128;

struct Spelling {
  std::string_view sglang;
  std::string_view openai = sglang;
};

constexpr auto kSamplingParams = std::to_array<Spelling>({
    {"max_new_tokens", "max_tokens"},
    {"min_new_tokens", "min_tokens"},
    {"sampling_seed", "seed"},
    {"no_stop_trim", "include_stop_str_in_output"},
    {"temperature"},
    {"top_p"},
    {"top_k"},
    {"min_p"},
    {"presence_penalty"},
    {"frequency_penalty"},
    {"repetition_penalty"},
    {"logit_bias"},
    {"n"},
    {"stop"},
    {"stop_token_ids"},
    {"ignore_eos"},
    {"skip_special_tokens"},
    {"json_schema"},
    {"regex"},
    {"ebnf"},
    {"structural_tag"},
});

const char* prompt_field(const JsonField& fields) {
  return fields.find("input_ids") != nullptr ? "input_ids" : "text";
}

Json as_completion_request(const JsonField& fields) {
  if ((fields.find("text") == nullptr) == (fields.find("input_ids") == nullptr)) {
    reject("text", "give either text or input_ids");
  }
  if (asks_for_constraint(fields)) {
    reject("sampling_params",
           "a constraint is not supported outside sampling_params; give that a json_schema, regex "
           "or ebnf");
  }
  // An echo lets max_tokens be 0, which only scores the prompt.
  Json request = {{"prompt", fields[prompt_field(fields)].json()}, {"echo", true}};
  for (const char* name : {"cache_salt", "extra_key"}) {
    if (const Json* salt = fields.find(name)) request[name] = *salt;
  }
  const Json* params = fields.object("sampling_params");
  if (params == nullptr) return request;
  for (const auto& [name, value] : params->items()) {
    const auto* known = std::ranges::find(kSamplingParams, name, &Spelling::sglang);
    if (known != kSamplingParams.end()) {
      request[known->openai] = value;
    } else if (!value.is_null() && !is_neutral(name, value) &&
               name != "spaces_between_special_tokens" && name != "stream_interval") {
      reject("sampling_params", "sampling_params.{:.100} is not supported: leave it out", name);
    }
  }
  return request;
}

SglangReplyOptions read_reply_options(const JsonField& fields,
                                      const std::vector<Request>& requests) {
  const Json& prompt = fields[prompt_field(fields)].json();
  SglangReplyOptions reply = {
      .ids = fields.texts("rid"),
      .choices_per_prompt = requests.front().sampling.n,
      .stream = fields.boolean("stream").value_or(false),
      .logprobs = fields.boolean("return_logprob").value_or(false),
      .top_logprobs = fields.integer("top_logprobs_num").value_or(0) != 0,
      .text_in_logprobs = fields.boolean("return_text_in_logprobs").value_or(false)};
  reply.is_batch = reply.choices_per_prompt > 1 || is_batch(prompt);
  if (reply.ids.size() > 1 && reply.ids.size() != requests.size()) {
    reject("rid", "rid has {} entries for {} prompts", reply.ids.size(), requests.size());
  }
  for (const std::string& id : reply.ids) check_request_id("rid", id);
  const std::int64_t start = fields.integer("logprob_start_len").value_or(-1);
  if (reply.logprobs && start != -1) reply.first_scored = start;
  for (const Request& request : requests) {
    if (reply.first_scored && (start < 0 || start > std::ssize(request.prompt))) {
      reject("logprob_start_len",
             "logprob_start_len must be -1, or from 0 to the prompt's {} tokens",
             request.prompt.size());
    }
    reply.prompts.push_back(request.prompt);
  }
  return reply;
}

}  // namespace

SglangRequest read_sglang_request(const JsonField& fields, const Engine& engine) {
  const Json completion = as_completion_request(fields);
  SglangRequest result = {.requests =
                              read_completion_request(JsonField(completion), engine).requests};
  result.reply = read_reply_options(fields, result.requests);
  const bool has_length = JsonField(completion).find("max_tokens") != nullptr;
  for (Request& request : result.requests) {
    SamplingParams& sampling = request.sampling;
    // A length of null, unlike a missing one, asks for the rest of the context.
    const bool has_room =
        engine.info().max_model_len - std::ssize(request.prompt) > kDefaultNewTokens;
    if (!has_length) sampling.max_tokens.reset();
    if (!completion.contains("max_tokens") && has_room) sampling.max_tokens = kDefaultNewTokens;
    if (result.reply.logprobs) sampling.logprobs = fields.integer("top_logprobs_num").value_or(0);
    if (result.reply.first_scored) sampling.prompt_logprobs = sampling.logprobs;
  }
  read_scheduling_params(fields, Urgency::kHigherFirst, result.requests);
  return result;
}

RequestError in_sglang_terms(const RequestError& error, const JsonField& fields) {
  const std::string& field = error.field();
  if (field == "constraint") {
    const JsonField params(*fields.object("sampling_params"));
    return renamed(error, "sampling_params." + constraint_field(params));
  }
  std::string name = field;
  const auto* known = std::ranges::find(kSamplingParams, field, &Spelling::openai);
  if (known != kSamplingParams.end()) name = fmt::format("sampling_params.{}", known->sglang);
  if (field == "prompt") name = prompt_field(fields);
  if (field == "logprobs" || field == "prompt_logprobs") name = "top_logprobs_num";
  return renamed(error, name);
}

}  // namespace sailfin
