#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

namespace sailfin {

// These throw Error.
std::string numeric_address(const std::string& host);
/// The name of this machine's network interface that has a numeric address.
std::string interface_of(const std::string& address);
bool is_loopback(const std::string& address);

/// When a wait for another server or thread is given up.
struct WaitLimit {
  /// Without any progress.
  std::chrono::duration<double> silence{0};
  std::stop_token stop;

  /// Calls `is_ready`, which may wait for as long as it is told, until it gives true. Throws Error.
  void wait(const char* subject, const auto& is_ready) const {
    constexpr std::chrono::milliseconds kSlice(50);
    const auto start = std::chrono::steady_clock::now();
    do check(subject, std::chrono::steady_clock::now() - start);
    while (!is_ready(kSlice));
  }

 private:
  void check(const char* subject, std::chrono::duration<double> waited) const;
};

/// A TCP socket between two servers, for one thread at a time. Its methods throw Error.
class Channel {
 public:
  // The addresses are numeric.
  /// Port 0 is a free one.
  static Channel listen_at(const std::string& address, int port);
  static Channel connect_to(const std::string& address, int port, const WaitLimit& limit);

  Channel(Channel&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  Channel& operator=(Channel&&) = delete;
  ~Channel();

  /// This end's numeric address, and its port.
  std::pair<std::string, int> address() const;
  /// Nothing if nobody has come within that time.
  std::optional<Channel> accept(std::chrono::milliseconds time) const;

  void send(std::span<const std::byte> bytes, const WaitLimit& limit) const;
  void receive(std::span<std::byte> bytes, const WaitLimit& limit) const;
  bool has_hung_up() const;

 private:
  explicit Channel(int socket);
  bool is_ready(short events, std::chrono::milliseconds time) const;
  void wait_for(short events, const WaitLimit& limit) const;

  int socket_;
};

}  // namespace sailfin
