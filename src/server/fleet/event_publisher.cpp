#include "server/fleet/event_publisher.h"

#include <endian.h>
#include <nlohmann/json.hpp>
#include <zmq_addon.hpp>

#include <array>
#include <cstring>
#include <deque>
#include <iterator>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"
#include "core/parse_number.h"
#include "core/worker_thread.h"
#include "engine/cache_access.h"
#include "server/fleet/event_batch.h"

namespace sailfin {
namespace {

constexpr std::uint64_t kEndOfReplay = ~std::uint64_t{0};
/// Subscribers send only topics and numbers.
constexpr std::int64_t kMostIncomingBytes = 4096;

bool has_free_port(std::string_view endpoint) {
  return endpoint.starts_with("tcp://") && (endpoint.ends_with(":*") || endpoint.ends_with(":0"));
}

/// As in vLLM, each DP rank adds its number to the port.
std::string endpoint_of(const std::string& first, int dp_rank) {
  if (dp_rank == 0 || has_free_port(first)) return first;
  if (!first.starts_with("tcp://")) return fmt::format("{}_dp{}", first, dp_rank);
  const std::size_t start = first.rfind(':') + 1;
  const auto port = parse_number<std::uint16_t>(std::string_view(first).substr(start));
  if (!port) fail("--kv-events-config: {} must end in a port", first);
  return first.substr(0, start) + std::to_string(*port + dp_rank);
}

/// Gives the endpoint with the port that it got.
std::string attach(zmq::socket_t& socket, const std::string& endpoint, bool binds) try {
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::maxmsgsize, kMostIncomingBytes);
  socket.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
  binds ? socket.bind(endpoint) : socket.connect(endpoint);
  if (!binds || !has_free_port(endpoint)) return endpoint;
  const std::string bound = socket.get(zmq::sockopt::last_endpoint);
  return endpoint.substr(0, endpoint.rfind(':')) + bound.substr(bound.rfind(':'));
} catch (const zmq::error_t& error) {
  fail("--kv-events-config: cannot {} {}: {}; name another endpoint, such as tcp://*:5557",
       binds ? "bind" : "connect to", endpoint, error.what());
}

/// One DP rank's sockets, and the batches that it can replay.
class Source {
 public:
  Source(zmq::context_t& context, const EventsConfig& config, int dp_rank)
      : config_(config), events_(context, zmq::socket_type::pub) {
    const std::string endpoint = endpoint_of(config.endpoint, dp_rank);
    const bool binds = !endpoint.starts_with("tcp://") || endpoint.find('*') != std::string::npos ||
                       endpoint.find("::") != std::string::npos;
    events_.set(zmq::sockopt::sndhwm, config.hwm);
    config_.endpoint = attach(events_, endpoint, binds);
    log_info("DP rank {} publishes KV events {} {}", dp_rank, binds ? "at" : "to",
             config_.endpoint);
    if (config.replay_endpoint.empty()) return;
    replays_ = zmq::socket_t(context, zmq::socket_type::router);
    replays_.set(zmq::sockopt::sndhwm, 2 * (config.buffer_steps + 1));
    config_.replay_endpoint =
        attach(replays_, endpoint_of(config.replay_endpoint, dp_rank), /*binds=*/true);
    replayer_ = std::jthread([this] { serve_replays(); });
  }

  Json describe() const {
    const std::string& replay = config_.replay_endpoint;
    return {{"enable_kv_cache_events", true},
            {"publisher", "zmq"},
            {"endpoint", config_.endpoint},
            {"replay_endpoint", replay.empty() ? Json() : Json(replay)},
            {"buffer_steps", config_.buffer_steps},
            {"hwm", config_.hwm},
            {"topic", config_.topic}};
  }

  /// From one thread.
  void publish(std::string bytes) {
    const Batch batch = {next_++, std::make_shared<const std::string>(std::move(bytes))};
    // First, so that whoever sees a gap can have it replayed.
    if (!config_.replay_endpoint.empty()) {
      const std::lock_guard lock(mutex_);
      kept_.push_back(batch);
      if (std::ssize(kept_) > config_.buffer_steps) kept_.pop_front();
    }
    send(events_, config_.topic, batch.number, *batch.bytes);
  }

 private:
  struct Batch {
    std::uint64_t number = 0;
    std::shared_ptr<const std::string> bytes;
  };

  static void send(zmq::socket_t& socket, std::string_view topic, std::uint64_t number,
                   std::string_view bytes) {
    const std::uint64_t big_endian = htobe64(number);
    zmq::send_multipart(socket,
                        std::array{zmq::buffer(topic), zmq::buffer(&big_endian, sizeof(big_endian)),
                                   zmq::buffer(bytes)});
  }

  /// Until the context is shut down.
  void serve_replays() {
    while (true) {
      try {
        std::vector<zmq::message_t> frames;
        if (zmq::recv_multipart(replays_, std::back_inserter(frames))) replay(frames);
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) return;
      }
    }
  }

  /// The frames are the client's address, an empty one, and the first number that it wants.
  void replay(const std::vector<zmq::message_t>& frames) {
    std::uint64_t first = 0;
    if (frames.size() != 3 || frames.back().size() != sizeof(first)) return;
    std::memcpy(&first, frames.back().data(), sizeof(first));
    const auto answer = [&](std::string_view topic, std::uint64_t number, std::string_view bytes) {
      replays_.send(zmq::buffer(frames.front().to_string_view()), zmq::send_flags::sndmore);
      replays_.send(zmq::const_buffer(), zmq::send_flags::sndmore);
      send(replays_, topic, number, bytes);
    };
    std::unique_lock lock(mutex_);
    const std::deque<Batch> kept = kept_;
    lock.unlock();
    for (const Batch& batch : kept) {
      if (batch.number >= be64toh(first)) answer(config_.topic, batch.number, *batch.bytes);
    }
    answer("", kEndOfReplay, "");
  }

  EventsConfig config_;
  zmq::socket_t events_;
  zmq::socket_t replays_;
  std::uint64_t next_ = 0;
  std::mutex mutex_;
  std::deque<Batch> kept_;
  std::jthread replayer_;
};

struct Publisher {
  /// That ends the replayers, which are then joined.
  ~Publisher() { context.shutdown(); }

  zmq::context_t context;
  std::deque<Source> sources;
  WorkerThread thread;
};

}  // namespace

std::string publish_events(Engine& engine, const EventsConfig& config) {
  const auto publisher = std::make_shared<Publisher>();
  Json sources = Json::object();
  for (int dp_rank = 0; dp_rank < engine.info().dp_ranks; ++dp_rank) {
    sources[std::to_string(dp_rank)] =
        publisher->sources.emplace_back(publisher->context, config, dp_rank).describe();
  }
  const EventFormat format = {engine.info().block_size, config.has_short_hashes};
  engine.cache_access().watch(hash_block, [publisher, format](int dp_rank, CacheChanges changes) {
    publisher->thread.post([&source = publisher->sources[dp_rank], changes = std::move(changes),
                            format,
                            dp_rank] { source.publish(encode_events(changes, format, dp_rank)); });
  });
  return to_text(sources);
}

}  // namespace sailfin
