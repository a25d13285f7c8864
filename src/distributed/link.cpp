#include "distributed/link.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <tuple>

#include <boost/asio/write.hpp>

namespace sailfin {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::uint32_t kMagic = 0x4e4946d3;  // "\xd3FIN" starts no text protocol.
constexpr std::uint64_t kMaxUntrustedBytes = 1 << 20;
constexpr int kTicksPerLimit = 10;
constexpr std::chrono::milliseconds kFlushLimit(2000);

}  // namespace

Link::Link(Socket socket, std::chrono::milliseconds silence_limit, Handlers handlers)
    : socket_(std::move(socket)),
      timer_(socket_.get_executor()),
      silence_limit_(silence_limit),
      handlers_(std::move(handlers)) {}

void Link::start() {
  tick();
  begin_reading();
}

void Link::dial(const tcp::endpoint& endpoint, std::string hello) {
  tick();
  socket_.async_connect(endpoint, [this, self = shared_from_this(), endpoint,
                                   hello = std::move(hello)](error_code error) mutable {
    if (error) return lose(error.message());
    // With no listener, the kernel may pick that very port and connect the socket to itself.
    if (socket_.local_endpoint(error) == endpoint) return lose("nothing listens there");
    begin_reading();
    send(FrameKind::kHello, std::move(hello));
  });
}

void Link::send(FrameKind kind, std::string payload) {
  if (ending_) return;
  const Header header{.magic = kMagic, .kind = kind, .bytes = payload.size()};
  outgoing_.push_back({header, std::move(payload)});
  if (outgoing_.size() == 1) write_next();
}

// Closing with unread input would reset the connection and destroy what is still on its way, so
// the link reads on until the peer closes.
void Link::finish() {
  if (std::exchange(ending_, true)) return;
  if (outgoing_.empty()) write_next();
  timer_.expires_after(std::min(kFlushLimit, silence_limit_));
  timer_.async_wait([self = shared_from_this()](const error_code& /*error*/) { self->close(); });
}

void Link::close() {
  ending_ = true;
  error_code ignored;
  std::ignore = socket_.close(ignored);
  timer_.cancel();
}

void Link::begin_reading() {
  // The first read finds out if the connection is already broken.
  error_code ignored;
  std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  local_address_ = socket_.local_endpoint(ignored).address();
  read_header();
}

// In pieces, because a long frame on a slow network is no silence.
void Link::read(asio::mutable_buffer buffer, void (Link::*next)()) {
  if (buffer.size() == 0) return (this->*next)();
  socket_.async_read_some(buffer, [this, self = shared_from_this(), buffer, next](
                                      const error_code& error, std::size_t bytes) {
    if (error) return lose(error == asio::error::eof ? "its connection closed" : error.message());
    if (trusted_) silent_ticks_ = 0;
    read(buffer + bytes, next);
  });
}

void Link::read_header() {
  read(asio::buffer(&incoming_.header, sizeof(Header)), &Link::read_payload);
}

void Link::read_payload() {
  const Header& header = incoming_.header;
  foreign_ =
      header.magic != kMagic || header.bytes > (trusted_ ? kMaxFrameBytes : kMaxUntrustedBytes);
  if (foreign_) return lose("it does not speak Sailfin's protocol");
  incoming_.payload.resize(header.bytes);
  read(asio::buffer(incoming_.payload), &Link::deliver);
}

void Link::deliver() {
  const FrameKind kind = incoming_.header.kind;
  std::string payload = std::exchange(incoming_.payload, {});
  read_header();
  if (!ending_) handlers_.on_frame(*this, kind, std::move(payload));
}

void Link::write_next() {
  if (outgoing_.empty()) {
    error_code ignored;
    if (ending_) std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    return;
  }
  const Frame& frame = outgoing_.front();
  const std::array buffers{asio::buffer(&frame.header, sizeof(Header)),
                           asio::buffer(frame.payload)};
  asio::async_write(socket_, buffers,
                    [this, self = shared_from_this()](const error_code& error, std::size_t) {
                      // The reader reports it, after the peer's last words, which may say why.
                      if (error) return;
                      outgoing_.pop_front();
                      write_next();
                    });
}

void Link::tick() {
  timer_.expires_after(std::chrono::microseconds(silence_limit_) / kTicksPerLimit);
  timer_.async_wait([this, self = shared_from_this()](const error_code& /*error*/) {
    if (ending_) return;
    if (++silent_ticks_ > kTicksPerLimit) {
      const std::chrono::duration<double> limit = silence_limit_;
      return lose(fmt::format("it has been silent for {:g} s", limit.count()));
    }
    if (trusted_ && outgoing_.empty()) send(FrameKind::kHeartbeat);
    tick();
  });
}

void Link::lose(const std::string& cause) {
  const bool expected = ending_;
  close();
  if (!expected) handlers_.on_loss(*this, cause);
}

}  // namespace sailfin
