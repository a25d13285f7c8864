#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "distributed/secret.h"
#include "engine/executor/wire.h"
#include "server/fleet/channel.h"

namespace sailfin {

/// A channel whose ends have proved to each other that they know the secret: each sends a nonce,
/// and then the caller and the listener in turn sign both. Every message is signed with the nonces
/// and its number too, so a recording is of no use. Its methods throw Error.
class Session {
 public:
  enum class End : std::uint8_t { kCaller, kListener };

  /// The signer must outlive it.
  Session(Channel channel, End end, const Signer& signer, WaitLimit limit);

  const Channel& channel() const { return channel_; }
  const WaitLimit& limit() const { return limit_; }

  template <typename Message>
  void send(const Message& message) {
    send_bytes(encode(message));
  }
  template <typename Message>
  Message receive() {
    return decode<Message>(receive_bytes());
  }

 private:
  void write(std::string_view bytes) const;
  std::string read(std::size_t size) const;
  /// Checks that the next digits are the other end's signature of `bytes`.
  void expect_signature(std::string_view bytes);
  std::string signature_of(std::string_view bytes);
  void send_bytes(const std::string& bytes);
  std::string receive_bytes();

  Channel channel_;
  bool is_caller_;
  const Signer& signer_;
  WaitLimit limit_;
  /// The caller's, and then the listener's.
  std::string nonces_;
  std::int64_t signed_ = 0;
  std::int64_t checked_ = 0;
};

}  // namespace sailfin
