#pragma once

#include <chrono>
#include <cstddef>

namespace sailfin {

/// What clients may take of the server (docs/operations.md).
struct HttpLimits {
  using Time = std::chrono::milliseconds;

  std::size_t header_bytes = 64 << 10;
  std::size_t body_bytes = 64 << 20;
  /// Of all bodies that are being read or wait for a worker.
  std::size_t all_body_bytes = std::size_t{2} << 30;
  /// A body up to this size is read even when the others have taken all of that.
  std::size_t small_body_bytes = 64 << 10;
  /// A larger body is handled on threads of its own, where it keeps no usual request waiting.
  std::size_t usual_body_bytes = 1 << 20;

  /// Fewer if the process may not open that many files.
  std::size_t connections = 32768;
  /// So many more are accepted, to answer a probe or to say that the server is full.
  std::size_t surplus_connections = 128;
  Time surplus_head_time = std::chrono::seconds(2);

  Time handshake_time = std::chrono::seconds(10);
  /// From connecting, or from the first byte of a later request, to the end of the headers.
  Time head_time = std::chrono::seconds(60);
  /// How long a body may pause, and how far it may fall behind the rate.
  Time body_time = std::chrono::seconds(60);
  std::size_t body_bytes_per_second = 4 << 10;
  /// Between requests. Load balancers keep a connection for up to 600 s, and must close it first.
  Time idle_time = std::chrono::seconds(620);
  /// How long a client may leave its response unread once the socket's buffers are full.
  Time write_time = std::chrono::seconds(300);
};

}  // namespace sailfin
