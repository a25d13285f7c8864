#include "server/fleet/session.h"

#include <bit>
#include <span>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are sent as they are");

constexpr std::uint64_t kMostMessageBytes = std::uint64_t{1} << 28;

const char* purpose_of(bool is_caller) { return is_caller ? "caller" : "listener"; }

}  // namespace

Session::Session(Channel channel, End end, const Signer& signer, WaitLimit limit)
    : channel_(std::move(channel)),
      is_caller_(end == End::kCaller),
      signer_(signer),
      limit_(std::move(limit)) {
  const std::string nonce = random_token();
  write(nonce);
  nonces_ = is_caller_ ? nonce + read(kDigits) : read(kDigits) + nonce;
  // A stranger gets no signature from a listener, against which it could try secrets.
  if (!is_caller_) expect_signature({});
  write(signature_of({}));
  if (is_caller_) expect_signature({});
}

void Session::write(std::string_view bytes) const {
  channel_.send(std::as_bytes(std::span(bytes)), limit_);
}

std::string Session::read(std::size_t size) const {
  std::string bytes(size, '\0');
  channel_.receive(std::as_writable_bytes(std::span(bytes)), limit_);
  return bytes;
}

void Session::expect_signature(std::string_view bytes) {
  if (!signer_.has_signed({purpose_of(!is_caller_), nonces_, std::to_string(checked_++), bytes},
                          read(kDigits))) {
    fail("the other end does not know the secret");
  }
}

std::string Session::signature_of(std::string_view bytes) {
  return signer_.sign({purpose_of(is_caller_), nonces_, std::to_string(signed_++), bytes});
}

void Session::send_bytes(const std::string& bytes) { write(encode(bytes) + signature_of(bytes)); }

std::string Session::receive_bytes() {
  const auto size = decode<std::uint64_t>(read(sizeof(std::uint64_t)));
  if (size > kMostMessageBytes) fail("a message of {} bytes is too large", size);
  std::string bytes = read(size);
  expect_signature(bytes);
  return bytes;
}

}  // namespace sailfin
