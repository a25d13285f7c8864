#include "binding/batch.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

namespace sailfin::binding {
namespace {

constexpr std::chrono::milliseconds kLongestWait(50);

/// Keeps what has piled up in `earlier`, and takes the rest from `next`.
void extend(Output& earlier, Output next) {
  std::ranges::move(next.tokens, std::back_inserter(earlier.tokens));
  std::ranges::move(next.logprobs, std::back_inserter(earlier.logprobs));
  earlier.text += next.text;
  earlier.finish_reason = next.finish_reason;
  earlier.stop_string = std::move(next.stop_string);
  earlier.stop_token = next.stop_token;
  earlier.error = std::move(next.error);
  earlier.error_field = std::move(next.error_field);
}

}  // namespace

class Batch::Mailbox {
 public:
  explicit Mailbox(bool streams) : streams_(streams) {}

  void put(Output output) {
    const std::lock_guard lock(mutex_);
    tokens_ += std::ssize(output.tokens);
    const std::pair choice(output.request, output.choice);
    if (streams_ || output.finish_reason != FinishReason::kNone) {
      ready_.push_back(choice);
      has_news_.notify_one();
    }
    if (const auto found = piles_.find(choice); found != piles_.end()) {
      extend(found->second, std::move(output));
    } else {
      piles_.emplace(choice, std::move(output));
    }
  }

  News take() {
    std::unique_lock lock(mutex_);
    has_news_.wait_for(lock, kLongestWait, [this] { return !ready_.empty(); });
    News news = {.tokens = tokens_};
    for (const auto& choice : std::exchange(ready_, {})) {
      if (auto pile = piles_.extract(choice)) news.outputs.push_back(std::move(pile.mapped()));
    }
    return news;
  }

 private:
  const bool streams_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  /// By request and choice.
  std::map<std::pair<int, int>, Output> piles_;
  /// Keys of those, which may repeat.
  std::vector<std::pair<int, int>> ready_;
  std::int64_t tokens_ = 0;
};

Batch::Batch(bool streams) : mailbox_(std::make_shared<Mailbox>(streams)) {}

void Batch::add(Request request) { requests_.push_back(std::move(request)); }

void Batch::start(Engine& engine) {
  const auto deliver = [mailbox = mailbox_](Output output) { mailbox->put(std::move(output)); };
  submission_ = engine.submit(std::move(requests_), deliver, stop_.get_token());
}

Batch::News Batch::poll() { return mailbox_->take(); }

}  // namespace sailfin::binding
