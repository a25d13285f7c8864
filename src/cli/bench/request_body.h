#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/dataset.h"
#include "core/json.h"

namespace sailfin::bench {

/// What all requests of a run have in common. Unset fields are left to the server.
struct BodyOptions {
  std::string model;
  /// If there are any, the requests name these in turn, in place of the model.
  std::vector<std::string> loras;
  bool is_chat = false;
  bool stream = true;
  bool ignore_eos = true;
  // These two are always sent, so that a model's generation_config.json cannot change the work.
  double temperature = 0;
  double repetition_penalty = 1;
  std::optional<double> top_p;
  std::optional<std::int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<std::int64_t> logprobs;
  /// A JSON merge patch, applied last.
  std::string extra_body;
};

/// The object in `extra_body`, which may be empty. Throws Error.
Json extra_fields(const BodyOptions& options);

/// Throws Error for an `extra_body` that is malformed, or whose replies could not be timed.
void check(const BodyOptions& options);

/// A request in OpenAI's shape. A chat holds the request's text; a completion, its token ids.
Json request_body(const BenchRequest& request, const BodyOptions& options);

}  // namespace sailfin::bench
