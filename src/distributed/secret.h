#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace sailfin {

inline constexpr const char* kSecretSources =
    "--kv-transfer-secret-file or SAILFIN_KV_TRANSFER_SECRET";

/// The secret that a fleet's servers and nodes share: the file's, or else the variable's, or else
/// empty. Throws Error if it is too short.
std::string read_shared_secret(const std::string& file);

/// One that all processes of this user share, from a file that is made on first use. Throws Error.
std::string users_own_secret();

/// The hexadecimal digits of a signature, and of a random token.
inline constexpr std::size_t kDigits = 64;

std::string random_token();

class Signer {
 public:
  using Parts = std::initializer_list<std::string_view>;

  explicit Signer(std::string secret) : secret_(std::move(secret)) {}

  /// HMAC-SHA256 of the parts, each after its length and a colon. The first names the purpose.
  std::string sign(Parts parts) const;
  bool has_signed(Parts parts, std::string_view signature) const;

 private:
  std::string secret_;
};

}  // namespace sailfin
