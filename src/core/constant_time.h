#pragma once

#include <openssl/crypto.h>

#include <string_view>

namespace sailfin {

/// For keys and signatures: the time that it takes does not tell where they differ.
inline bool are_equal(std::string_view one, std::string_view other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace sailfin
