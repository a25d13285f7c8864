#include "cli/bench/remote_server.h"

#include <nlohmann/json.hpp>

#include <thread>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

constexpr int kUnavailable = 503;
constexpr std::chrono::milliseconds kRetryDelay(200);

class ServerTarget final : public LoadTarget {
 public:
  ServerTarget(std::unique_ptr<Caller> caller, std::span<const BenchRequest> requests,
               const BodyOptions& options)
      : caller_(std::move(caller)) {
    for (const BenchRequest& request : requests) {
      Json body = request_body(request, options);
      if (!options.loras.empty())
        body["model"] = options.loras[bodies_.size() % options.loras.size()];
      bodies_.push_back(to_text(body));
      records_.push_back({.input_len = std::ssize(request.prompt)});
    }
  }

  std::size_t size() const override { return bodies_.size(); }

  void send(std::size_t first, std::size_t end) override {
    for (std::size_t index = first; index < end; ++index) {
      const auto on_end = [this, index](RequestRecord record) {
        records_[index] = std::move(record);
        ++ended_;
      };
      caller_->send(std::move(bodies_[index]), records_[index].input_len, on_end);
    }
  }

  std::size_t wait(Clock::time_point deadline) override {
    caller_->poll(deadline);
    return ended_;
  }

  std::vector<RequestRecord> take_records() override {
    caller_->warn();
    return std::move(records_);
  }

 private:
  std::unique_ptr<Caller> caller_;
  std::vector<std::string> bodies_;
  std::vector<RequestRecord> records_;
  std::size_t ended_ = 0;
};

}  // namespace

std::vector<ModelCard> read_cards(const std::string& text) {
  std::vector<ModelCard> cards;
  try {
    const Json list = Json::parse(text);
    for (const Json& entry : list.at("data")) {
      cards.push_back({.name = entry.at("id").get<std::string>()});
      const Json length = entry.value("max_model_len", Json());
      if (length.is_number_integer()) cards.back().max_model_len = length.get<int>();
    }
  } catch (const Json::exception&) {
    return {};
  }
  return cards;
}

RemoteServer::RemoteServer(std::vector<std::string> base_urls,
                           const std::vector<std::string>& headers)
    : base_urls_(std::move(base_urls)), base_url_(base_urls_.front()), client_(headers) {}

HttpOutcome RemoteServer::fetch_models(std::string& reply) {
  HttpOutcome first;
  for (const std::string& url : base_urls_) {
    HttpOutcome outcome = client_.fetch(url + "/v1/models", std::nullopt, reply);
    if (outcome.status != 0) {
      if (url != base_url_) log_info("Nothing answers at {}, so using {}", base_url_, url);
      base_url_ = url;
      return outcome;
    }
    if (url == base_urls_.front()) first = std::move(outcome);
  }
  return first;
}

ModelCard RemoteServer::find_model(const std::string& model, double patience) {
  const Clock::time_point start = Clock::now();
  std::string reply;
  HttpOutcome outcome;
  while (true) {
    outcome = fetch_models(reply);
    if (outcome.status != 0 && outcome.status != kUnavailable) break;
    if (!(seconds(Clock::now() - start) < patience)) {
      fail("{}; start the server, or wait for it with --ready-check-timeout-sec", outcome.error);
    }
    std::this_thread::sleep_for(kRetryDelay);
  }
  for (const ModelCard& card : read_cards(reply)) {
    if (model.empty() || card.name == model) return card;
  }
  if (!model.empty()) return {.name = model};
  fail("cannot tell which model to ask for, so give --model: {}",
       outcome.error.empty() ? "the server lists none" : outcome.error);
}

void RemoteServer::flush_cache() {
  for (const char* route : {"/flush_cache", "/reset_prefix_cache"}) {
    std::string reply;
    if (client_.fetch(base_url_ + route, "{}", reply).error.empty()) return;
  }
  fail(
      "--flush-cache: the server took neither /flush_cache nor /reset_prefix_cache; "
      "give each run a --seed of its own instead");
}

std::string RemoteServer::metrics() {
  std::string page;
  return client_.fetch(base_url_ + "/metrics", std::nullopt, page).error.empty() ? page : "";
}

std::unique_ptr<Caller> RemoteServer::make_caller(const std::string& endpoint, bool is_streamed) {
  return std::make_unique<Caller>(client_, base_url_ + endpoint, is_streamed);
}

std::unique_ptr<LoadTarget> RemoteServer::make_target(const std::string& endpoint,
                                                      std::span<const BenchRequest> requests,
                                                      const BodyOptions& options) {
  return std::make_unique<ServerTarget>(make_caller(endpoint, options.stream), requests, options);
}

}  // namespace sailfin::bench
