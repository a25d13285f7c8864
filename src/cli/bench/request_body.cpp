#include "cli/bench/request_body.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace sailfin::bench {

Json extra_fields(const BodyOptions& options) {
  if (options.extra_body.empty()) return Json::object();
  Json fields = parse_json(options.extra_body, "--extra-body");
  if (!fields.is_object()) fail("--extra-body must be a JSON object");
  return fields;
}

void check(const BodyOptions& options) {
  const Json fields = extra_fields(options);
  if (options.stream && fields.value("n", Json(1)) != 1) {
    fail(
        "--extra-body can set n only in `bench serve --no-stream`: a stream is timed as one reply");
  }
  if (fields.contains("stream")) fail("--extra-body cannot set stream: use --no-stream");
}

Json request_body(const BenchRequest& request, const BodyOptions& options) {
  Json body = {{"model", options.model},
               {"stream", options.stream},
               {"ignore_eos", options.ignore_eos},
               {"temperature", options.temperature},
               {"repetition_penalty", options.repetition_penalty}};
  if (options.stream) body["stream_options"]["include_usage"] = true;
  const auto add_if_set = [&](const char* name, const auto& value) {
    if (value) body[name] = *value;
  };
  add_if_set("top_p", options.top_p);
  add_if_set("top_k", options.top_k);
  add_if_set("min_p", options.min_p);
  add_if_set("presence_penalty", options.presence_penalty);
  add_if_set("frequency_penalty", options.frequency_penalty);
  add_if_set(options.is_chat ? "top_logprobs" : "logprobs", options.logprobs);
  if (options.is_chat) {
    if (options.logprobs) body["logprobs"] = true;
    body["max_completion_tokens"] = request.output_len;
    body["messages"].push_back({{"role", "user"}, {"content", request.text}});
  } else {
    body["max_tokens"] = request.output_len;
    body["prompt"] = request.prompt;
  }
  body.merge_patch(extra_fields(options));
  return body;
}

}  // namespace sailfin::bench
