#include "cli/bench/remote_server.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <thread>
#include <utility>

#include "cli/bench/draft_counts.h"
#include "cli/bench/reply_reader.h"
#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

constexpr int kUnavailable = 503;
constexpr std::chrono::milliseconds kRetryDelay(200);

/// Seconds that this thread has spent running or waiting for a core; zero if the kernel won't say.
double busy_seconds() {
  double running = 0;
  double waiting = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting;
  return (running + waiting) / std::nano::den;
}

/// A thread that seldom sleeps reads chunks late and in bunches, which looks like a slow server.
class LagWatch {
 public:
  void warn_if_lagging() const {
    constexpr double kShortestRun = 1;
    constexpr double kHighestShare = 0.8;
    const double elapsed = seconds(Clock::now() - start_);
    const double share = (busy_seconds() - busy_at_start_) / elapsed;
    if (elapsed < kShortestRun || share < kHighestShare) return;
    log_warning(
        "The load generator was busy or short of a core {:.0f}% of the time, which distorts the "
        "latencies; give it a core of its own",
        100 * share);
  }

 private:
  Clock::time_point start_ = Clock::now();
  double busy_at_start_ = busy_seconds();
};

class ServerTarget final : public LoadTarget {
 public:
  ServerTarget(HttpClient& client, std::string url, std::span<const BenchRequest> requests,
               const BodyOptions& options)
      : client_(client), url_(std::move(url)), is_streamed_(options.stream) {
    for (const BenchRequest& request : requests) {
      bodies_.push_back(to_text(request_body(request, options)));
      records_.push_back({.input_len = std::ssize(request.prompt)});
    }
  }

  std::size_t size() const override { return bodies_.size(); }

  void send(std::size_t first, std::size_t end) override {
    if (first == 0) lag_ = {};
    for (std::size_t index = first; index < end; ++index) {
      records_[index].sent = Clock::now();
      const auto reader = std::make_shared<ReplyReader>(records_[index], is_streamed_);
      const auto on_data = [reader](std::string_view data) { reader->add(data, Clock::now()); };
      const auto on_end = [this, reader, index](HttpOutcome outcome) {
        records_[index] = reader->finish(std::move(outcome.error), Clock::now());
        lacks_usage_ |= records_[index].error.empty() && !reader->has_usage();
        ++ended_;
      };
      client_.start({url_, std::move(bodies_[index]), on_data, on_end});
    }
  }

  std::size_t wait(Clock::time_point deadline) override {
    client_.poll(deadline);
    return ended_;
  }

  std::vector<RequestRecord> take_records() override {
    if (lacks_usage_) log_warning("The server sent no usage, so each chunk counts as one token");
    lag_.warn_if_lagging();
    return std::move(records_);
  }

 private:
  HttpClient& client_;
  const std::string url_;
  const bool is_streamed_;
  std::vector<std::string> bodies_;
  std::vector<RequestRecord> records_;
  std::size_t ended_ = 0;
  bool lacks_usage_ = false;
  LagWatch lag_;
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

std::optional<EngineStats> RemoteServer::draft_counts() {
  std::string page;
  if (!client_.fetch(base_url_ + "/metrics", std::nullopt, page).error.empty()) return std::nullopt;
  return read_draft_counts(page);
}

std::unique_ptr<LoadTarget> RemoteServer::make_target(const std::string& endpoint,
                                                      std::span<const BenchRequest> requests,
                                                      const BodyOptions& options) {
  return std::make_unique<ServerTarget>(client_, base_url_ + endpoint, requests, options);
}

}  // namespace sailfin::bench
