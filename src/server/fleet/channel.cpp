#include "server/fleet/channel.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <thread>

#include "core/error.h"

namespace sailfin {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

[[noreturn]] void fail_with(int error) { throw Error(std::generic_category().message(error)); }

void check(int result) {
  if (result < 0) fail_with(errno);
}

auto resolve(const std::string& host, int port, int flags) {
  addrinfo hints = {};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error(gai_strerror(error));
  }
  return std::unique_ptr<addrinfo, void (*)(addrinfo*)>(found, freeaddrinfo);
}

/// The numeric address, and the port.
std::pair<std::string, int> name_of(const sockaddr* place) {
  const socklen_t size = place->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  if (const int error = getnameinfo(place, size, host.data(), host.size(), port.data(), port.size(),
                                    NI_NUMERICHOST | NI_NUMERICSERV)) {
    throw Error(gai_strerror(error));
  }
  return {host.data(), std::stoi(port.data())};
}

void turn_on(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof(on));
}

/// The bytes that a call has moved.
std::size_t progress_of(ssize_t result) {
  if (result == 0) fail("the other server has closed the connection");
  if (result < 0 && errno != EAGAIN && errno != EINTR) fail_with(errno);
  return result < 0 ? 0 : result;
}

}  // namespace

std::string numeric_address(const std::string& host) {
  return name_of(resolve(host, 0, 0)->ai_addr).first;
}

std::string interface_of(const std::string& address) {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> all(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    if (is_loopback(address) ? (entry->ifa_flags & IFF_LOOPBACK) != 0
                             : name_of(entry->ifa_addr).first == address) {
      // Without an alias, as in eth0:1.
      const std::string name = entry->ifa_name;
      return name.substr(0, name.find(':'));
    }
  }
  fail("no network interface has the address {}", address);
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

void WaitLimit::check(const char* subject, std::chrono::duration<double> waited) const {
  if (stop.stop_requested()) fail("it was cancelled");
  if (waited > silence) fail("{} has been silent for {} s", subject, silence.count());
}

Channel::Channel(int socket) : socket_(socket) {
  check(socket);
  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
}

Channel::~Channel() {
  if (socket_ >= 0) close(socket_);
}

Channel Channel::listen_at(const std::string& address, int port) {
  const auto place = resolve(address, port, AI_NUMERICHOST);
  Channel channel(socket(place->ai_family, SOCK_STREAM | kSocketFlags, 0));
  turn_on(channel.socket_, SOL_SOCKET, SO_REUSEADDR);
  check(bind(channel.socket_, place->ai_addr, place->ai_addrlen));
  check(listen(channel.socket_, SOMAXCONN));
  return channel;
}

Channel Channel::connect_to(const std::string& address, int port, const WaitLimit& limit) {
  const auto place = resolve(address, port, AI_NUMERICHOST);
  Channel channel(socket(place->ai_family, SOCK_STREAM | kSocketFlags, 0));
  if (connect(channel.socket_, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS) {
    fail_with(errno);
  }
  channel.wait_for(POLLOUT, limit);
  int error = 0;
  socklen_t size = sizeof(error);
  check(getsockopt(channel.socket_, SOL_SOCKET, SO_ERROR, &error, &size));
  if (error != 0) fail_with(error);
  return channel;
}

std::pair<std::string, int> Channel::address() const {
  sockaddr_storage storage = {};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  check(getsockname(socket_, own, &size));
  return name_of(own);
}

std::optional<Channel> Channel::accept(std::chrono::milliseconds time) const {
  if (!is_ready(POLLIN, time)) return std::nullopt;
  const int socket = accept4(socket_, nullptr, nullptr, kSocketFlags);
  if (socket >= 0) return Channel(socket);
  // Without a free descriptor, the caller would spin.
  std::this_thread::sleep_for(time);
  return std::nullopt;
}

void Channel::send(std::span<const std::byte> bytes, const WaitLimit& limit) const {
  while (!bytes.empty()) {
    wait_for(POLLOUT, limit);
    bytes = bytes.subspan(progress_of(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL)));
  }
}

void Channel::receive(std::span<std::byte> bytes, const WaitLimit& limit) const {
  while (!bytes.empty()) {
    wait_for(POLLIN, limit);
    bytes = bytes.subspan(progress_of(recv(socket_, bytes.data(), bytes.size(), 0)));
  }
}

bool Channel::has_hung_up() const { return is_ready(POLLRDHUP, {}); }

bool Channel::is_ready(short events, std::chrono::milliseconds time) const {
  pollfd watched = {.fd = socket_, .events = events, .revents = 0};
  return poll(&watched, 1, static_cast<int>(time.count())) > 0;
}

void Channel::wait_for(short events, const WaitLimit& limit) const {
  limit.wait("the other server",
             [&](std::chrono::milliseconds time) { return is_ready(events, time); });
}

}  // namespace sailfin
