#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "core/json_field.h"
#include "sailfin/request.h"

namespace sailfin {

/// The hexadecimal digits of a signature, and of a random token.
inline constexpr std::size_t kDigits = 64;

std::string random_token();

/// Signs with the secret that a fleet's servers share.
class Signer {
 public:
  explicit Signer(std::string secret) : secret_(std::move(secret)) {}

  /// HMAC-SHA256 of the parts, each after its length and a colon. The first names the purpose.
  std::string sign(std::initializer_list<std::string_view> parts) const;
  /// Of the salt, the adapter and the prompt, and tells nothing of them.
  std::string digest_of(const Request& request) const;

 private:
  std::string secret_;
};

/// Where the pages of a prompt wait. Routers carry it as `kv_transfer_params`.
struct Ticket {
  std::string address;
  int port = 0;
  std::string lease;
  /// Of CacheAccess::describe_pages(), and of the prompt.
  std::string model_digest;
  std::string prompt_digest;

  /// Throws RequestError unless `signer` has signed it.
  static Ticket read(const JsonField& params, const Signer& signer);
  /// It has only vLLM's members, since a router may drop others.
  std::string write(const Signer& signer) const;
};

}  // namespace sailfin
