#pragma once

// OpenSSL works on the socket itself, and a connection only waits for that to be ready. Asio's own
// TLS stream would compile every operation twice, and a read on it cannot safely be cancelled.

#include <openssl/types.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace sailfin {

/// The server's certificate and key.
class TlsContext {
 public:
  /// Both are PEM files. Without a key file, the certificate's must hold the key. Throws Error.
  TlsContext(const std::string& certificate_file, const std::string& key_file);

 private:
  friend class TlsSession;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_;
};

/// What became of one attempt. After a wait, the same call is to be made again.
struct TlsResult {
  enum class State { kDone, kWaitToRead, kWaitToWrite, kClosed };
  State state = State::kClosed;
  std::size_t bytes = 0;
};

/// The server's end of one connection. Its socket must not block, and must be open in each call.
class TlsSession {
 public:
  TlsSession(const TlsContext& context, int socket);

  TlsResult shake_hands();
  TlsResult read(std::span<char> room);
  /// Writes all of it.
  TlsResult write(std::string_view bytes);
  /// Tells the client that nothing more will come, if that needs no wait.
  void say_goodbye();

 private:
  TlsResult result_of(int status, std::size_t bytes);

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  bool has_failed_ = false;
};

}  // namespace sailfin
