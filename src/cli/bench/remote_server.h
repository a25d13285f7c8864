#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/bench/caller.h"
#include "cli/bench/dataset.h"
#include "cli/bench/http_client.h"
#include "cli/bench/load.h"
#include "cli/bench/request_body.h"

namespace sailfin::bench {

struct ModelCard {
  std::string name;
  std::optional<int> max_model_len;
};

/// Empty if `text` is not a list of models.
std::vector<ModelCard> read_cards(const std::string& text);

/// An OpenAI-compatible server. Methods throw Error.
class RemoteServer {
 public:
  /// The server is at the first of `base_urls` that answers.
  RemoteServer(std::vector<std::string> base_urls, const std::vector<std::string>& headers);

  /// Tries for `patience` seconds to reach the server, and returns the card of `model`, or the
  /// first if `model` is empty. A server that lists no models will do if `model` is given.
  ModelCard find_model(const std::string& model, double patience);
  /// Empties the prefix cache, by SGLang's route or vLLM's.
  void flush_cache();
  /// Its page of Prometheus metrics. Empty if it has none.
  std::string metrics();
  /// The caller must not outlive the server.
  std::unique_ptr<Caller> make_caller(const std::string& endpoint, bool is_streamed);
  /// The bodies are written here, before the clock starts. The target must not outlive the server.
  std::unique_ptr<LoadTarget> make_target(const std::string& endpoint,
                                          std::span<const BenchRequest> requests,
                                          const BodyOptions& options);

 private:
  /// Asks each address for its models until one answers. If none does, gives the first one's error.
  HttpOutcome fetch_models(std::string& reply);

  std::vector<std::string> base_urls_;
  std::string base_url_;
  HttpClient client_;
};

}  // namespace sailfin::bench
