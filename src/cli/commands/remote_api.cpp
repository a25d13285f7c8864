#include "cli/commands/remote_api.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "cli/terminal/interruption.h"
#include "cli/terminal/printable.h"
#include "core/error.h"
#include "core/json.h"
#include "server/api_error.h"

namespace sailfin {
namespace {

/// The server's own words, if it gave any.
std::string reason_of(const bench::HttpOutcome& outcome) {
  constexpr int kUnauthorized = 401;
  if (outcome.status == kUnauthorized) {
    return "the server wants a key, or another one; set VLLM_API_KEY, or give --api-key";
  }
  const Json body = Json::parse(outcome.refusal, nullptr, /*allow_exceptions=*/false);
  const Json::json_pointer message("/error/message");
  const bool has_message = body.contains(message) && body[message].is_string();
  return has_message ? body[message].get<std::string>() : outcome.error;
}

/// Destroying it closes the connection, which is how a server learns to stop.
class RemoteResponse final : public HttpResponse {
 public:
  RemoteResponse(const std::vector<std::string>& headers, std::string url, std::string body,
                 Wake wake)
      : wake_(std::move(wake)), client_(headers) {
    client_.start({.url = std::move(url),
                   .body = std::move(body),
                   .on_data = [this](std::string_view data) { receive(data); },
                   .on_end = [this](const bench::HttpOutcome& outcome) { end(outcome); }});
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  std::optional<ResponsePart> take() override {
    const std::lock_guard lock(mutex_);
    if (parts_.empty()) return std::nullopt;
    ResponsePart part = std::move(parts_.front());
    parts_.pop_front();
    return part;
  }

 private:
  void run(const std::stop_token& stop) try {
    while (!has_ended_ && !stop.stop_requested()) {
      client_.poll(bench::Clock::now() + terminal::kInterruptionPeriod);
    }
  } catch (const Error& error) {
    end({.error = error.what()});
  }

  void receive(std::string_view data) {
    unsent_ += data;
    is_stream_ = is_stream_ || unsent_.starts_with("data:") || unsent_.starts_with(':');
    const std::size_t last = unsent_.rfind('\n');
    if (!is_stream_ || last == std::string::npos) return;
    add({.body = unsent_.substr(0, last + 1), .is_last = false});
    unsent_.erase(0, last + 1);
  }

  void end(const bench::HttpOutcome& outcome) {
    has_ended_ = true;
    add(outcome.error.empty() ? ResponsePart{.body = std::move(unsent_)}
                              : error_response(HttpStatus::kUnavailable, reason_of(outcome)));
  }

  void add(ResponsePart part) {
    {
      const std::lock_guard lock(mutex_);
      parts_.push_back(std::move(part));
    }
    wake_();
  }

  Wake wake_;
  std::mutex mutex_;
  std::deque<ResponsePart> parts_;

  // These are the thread's, which is last so that it ends first.
  bench::HttpClient client_;
  std::string unsent_;
  bool is_stream_ = false;
  bool has_ended_ = false;
  std::jthread thread_;
};

}  // namespace

RemoteApi::RemoteApi(std::string url, const std::string& key) : url_(std::move(url)) {
  if (!url_.starts_with("http://") && !url_.starts_with("https://")) {
    fail("--url must start with http:// or https://, not '{}'", url_);
  }
  for (const std::string_view suffix : {"/", "/v1"}) {
    if (url_.ends_with(suffix)) url_.resize(url_.size() - suffix.size());
  }
  if (key.find_first_of("\r\n") != std::string::npos) fail("the API key must be one line");
  if (!key.empty()) headers_.push_back("Authorization: Bearer " + key);
}

bench::ModelCard RemoteApi::find_model(const std::string& name) const {
  std::string reply;
  const auto outcome = bench::HttpClient(headers_).fetch(url_ + "/v1/models", std::nullopt, reply);
  if (!outcome.error.empty()) throw Error(terminal::printable(reason_of(outcome)));
  const std::vector<bench::ModelCard> cards = bench::read_cards(reply);
  if (cards.empty()) fail("{}/v1/models lists no model; check --url", url_);
  const auto card =
      name.empty() ? cards.begin() : std::ranges::find(cards, name, &bench::ModelCard::name);
  if (card != cards.end()) return *card;
  fail("the server has no model '{}'; leave the name out to talk to '{}'", name,
       terminal::printable(cards.front().name));
}

HttpHandler RemoteApi::handler() const {
  return [*this](const HttpRequest& request, const Wake& wake) {
    return std::make_unique<RemoteResponse>(headers_, url_ + request.path, request.body, wake);
  };
}

}  // namespace sailfin
