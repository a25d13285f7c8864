#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

namespace sailfin {

/// Nodes of different versions must still understand kHello and kFailure, to name the difference.
enum class FrameKind : std::uint32_t {
  kHeartbeat,
  kHello,
  kFailure,
  kStart,
  kMessage,
  kEntry,
  kDismissal,
  // With a secret, after kHello: the leader's nonce, the node's proof, and then the leader's.
  kChallenge,
  kProof,
};

constexpr std::uint64_t kMaxFrameBytes = std::uint64_t{1} << 30;

/// A TCP connection that carries frames and notices silence. One thread uses it. It lives for as
/// long as it is open.
class Link : public std::enable_shared_from_this<Link> {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  /// Neither is called after `finish` or `close`.
  struct Handlers {
    std::function<void(Link&, FrameKind, std::string payload)> on_frame;
    /// The link is closed by then.
    std::function<void(Link&, const std::string& cause)> on_loss;
  };

  Link(Socket socket, std::chrono::milliseconds silence_limit, Handlers handlers);

  /// Starts on a socket that was accepted.
  void start();
  /// Starts on a socket that is not open, and sends `hello` first.
  void dial(const boost::asio::ip::tcp::endpoint& endpoint, std::string hello);
  /// Until then the peer may be anybody: it gets no heartbeats, its frames must be small, and the
  /// silence limit is all the time that it has.
  void trust() { trusted_ = true; }

  void send(FrameKind kind, std::string payload = {});
  /// Closes once the peer has everything that was sent, or after a short while.
  void finish();
  void close();

  bool is_trusted() const { return trusted_; }
  /// Whether the peer sent something that is no frame.
  bool is_foreign() const { return foreign_; }
  const boost::asio::ip::address& local_address() const { return local_address_; }

 private:
  /// Every machine that Sailfin runs on is little-endian.
  struct Header {
    std::uint32_t magic;
    FrameKind kind;
    std::uint64_t bytes;
  };
  struct Frame {
    Header header;
    std::string payload;
  };

  void begin_reading();
  void read(boost::asio::mutable_buffer buffer, void (Link::*next)());
  void read_header();
  void read_payload();
  void deliver();
  void write_next();
  void tick();
  void lose(const std::string& cause);

  Socket socket_;
  boost::asio::steady_timer timer_;
  std::chrono::milliseconds silence_limit_;
  Handlers handlers_;
  boost::asio::ip::address local_address_;
  Frame incoming_{};
  /// The first is being written.
  std::deque<Frame> outgoing_;
  /// Counted, not timed, so that a process that was itself paused blames nobody.
  int silent_ticks_ = 0;
  bool trusted_ = false;
  bool foreign_ = false;
  bool ending_ = false;
};

}  // namespace sailfin
