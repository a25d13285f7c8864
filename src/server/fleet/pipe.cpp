#include "server/fleet/pipe.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

/// A shorter run costs more as a message of its own than as a copy into a larger one.
constexpr std::size_t kLeastAlone = std::size_t{128} << 10;
constexpr std::size_t kMostGathered = std::size_t{512} << 10;
/// The end of each message shows that the other server is alive.
constexpr std::size_t kMostAlone = std::size_t{4} << 20;
constexpr std::size_t kMessagesInFlight = 4;

struct Message {
  Runs runs;
  std::size_t bytes = 0;
};

std::vector<Message> messages_of(const Runs& runs) {
  std::vector<Message> messages;
  bool gathers = false;
  for (std::span run : runs) {
    const bool is_short = run.size() < kLeastAlone;
    while (!run.empty()) {
      const std::span part = run.first(std::min(run.size(), kMostAlone));
      if (!is_short || !gathers || messages.back().bytes + part.size() > kMostGathered) {
        messages.emplace_back();
      }
      messages.back().runs.push_back(part);
      messages.back().bytes += part.size();
      gathers = is_short;
      run = run.subspan(part.size());
    }
  }
  return messages;
}

class Pipe {
 public:
  Pipe(const Session& session, std::unique_ptr<UcxLink> link, bool sends)
      : channel_(session.channel()),
        limit_(session.limit()),
        sends_(sends),
        link_(std::move(link)) {}

  void move(const Runs& runs) {
    const std::vector<Message> messages = messages_of(runs);
    const std::size_t in_flight = link_ ? kMessagesInFlight : 1;
    for (std::size_t started = 0, ended = 0; ended < messages.size(); ++ended) {
      for (; started < std::min(ended + in_flight, messages.size()); ++started) {
        start(messages[started], buffers_.at(started % in_flight));
      }
      if (link_) wait_for_oldest();
      if (!sends_) copy(messages[ended], buffers_.at(ended % in_flight));
    }
  }

  /// UCX may still have bytes that it has taken, and not sent.
  void wait_for_hang_up() {
    if (!link_) return;
    limit_.wait("the other server", [&](std::chrono::milliseconds /*time*/) {
      link_->finish_oldest(std::chrono::milliseconds(1));
      return channel_.has_hung_up();
    });
  }

 private:
  using Buffer = std::vector<std::byte>;

  /// Between a message of several runs and its buffer.
  void copy(const Message& message, Buffer& buffer) const {
    if (message.runs.size() == 1) return;
    for (std::byte* next = buffer.data(); const std::span run : message.runs) {
      sends_ ? std::memcpy(next, run.data(), run.size())
             : std::memcpy(run.data(), next, run.size());
      next += run.size();
    }
  }

  void start(const Message& message, Buffer& buffer) {
    std::span bytes = message.runs.front();
    if (message.runs.size() > 1) {
      buffer.resize(kMostGathered);
      bytes = std::span(buffer).first(message.bytes);
    }
    if (!sends_) return link_ ? link_->receive(bytes) : channel_.receive(bytes, limit_);
    copy(message, buffer);
    link_ ? link_->send(bytes) : channel_.send(bytes, limit_);
  }

  void wait_for_oldest() {
    limit_.wait("the other server", [&](std::chrono::milliseconds time) {
      if (link_->finish_oldest(time)) return true;
      // Over RDMA, UCX would take far longer to notice.
      if (channel_.has_hung_up()) fail("the other server has closed the connection");
      return false;
    });
  }

  const Channel& channel_;
  const WaitLimit& limit_;
  bool sends_;
  std::array<Buffer, kMessagesInFlight> buffers_;
  /// Last, as it may use the buffers until it is destroyed.
  std::unique_ptr<UcxLink> link_;
};

}  // namespace

void send_runs(const Runs& runs, const Session& session, std::unique_ptr<UcxLink> link) {
  Pipe pipe(session, std::move(link), /*sends=*/true);
  pipe.move(runs);
  pipe.wait_for_hang_up();
}

void receive_runs(const Runs& runs, const Session& session, std::unique_ptr<UcxLink> link) {
  Pipe(session, std::move(link), /*sends=*/false).move(runs);
}

}  // namespace sailfin
