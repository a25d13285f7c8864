#include "server/http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <csignal>
#include <system_error>

#include "core/error.h"

namespace sailfin {
namespace {

std::string first_error() {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

/// OpenSSL would ask on the terminal, and a service would hang.
int no_password(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*data*/) { return -1; }

}  // namespace

TlsContext::TlsContext(const std::string& certificate_file, const std::string& key_file)
    : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) fail("cannot start TLS: {}", first_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_default_passwd_cb(context, no_password);
  if (SSL_CTX_use_certificate_chain_file(context, certificate_file.c_str()) != 1) {
    fail("cannot read a PEM certificate from --ssl-certfile '{}': {}", certificate_file,
         first_error());
  }
  const std::string& key = key_file.empty() ? certificate_file : key_file;
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    fail(
        "cannot use the key in '{}': {}; --ssl-keyfile must hold the certificate's own key, in PEM "
        "and with no password",
        key, first_error());
  }
  // Unlike Asio, OpenSSL writes without MSG_NOSIGNAL.
  std::signal(SIGPIPE, SIG_IGN);
}

TlsSession::TlsSession(const TlsContext& context, int socket)
    : session_(SSL_new(context.context_.get()), SSL_free) {
  if (!session_ || SSL_set_fd(session_.get(), socket) != 1) {
    fail("cannot start a TLS session: {}", first_error());
  }
}

TlsResult TlsSession::shake_hands() { return result_of(SSL_accept(session_.get()), 0); }

TlsResult TlsSession::read(std::span<char> room) {
  std::size_t count = 0;
  const int status = SSL_read_ex(session_.get(), room.data(), room.size(), &count);
  return result_of(status, count);
}

TlsResult TlsSession::write(std::string_view bytes) {
  std::size_t count = 0;
  const int status = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count);
  return result_of(status, count);
}

void TlsSession::say_goodbye() {
  if (!has_failed_) SSL_shutdown(session_.get());
  ERR_clear_error();
}

TlsResult TlsSession::result_of(int status, std::size_t bytes) {
  using State = TlsResult::State;
  const int error = SSL_get_error(session_.get(), status);
  // Errors queue up in the thread, where they would be blamed on the next connection.
  ERR_clear_error();
  if (error == SSL_ERROR_NONE) return {.state = State::kDone, .bytes = bytes};
  if (error == SSL_ERROR_WANT_READ) return {.state = State::kWaitToRead};
  if (error == SSL_ERROR_WANT_WRITE) return {.state = State::kWaitToWrite};
  has_failed_ = has_failed_ || error != SSL_ERROR_ZERO_RETURN;
  return {.state = State::kClosed};
}

}  // namespace sailfin
