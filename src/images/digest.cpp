#include "images/digest.h"

#include <openssl/evp.h>

#include <memory>

#include "core/error.h"

namespace sailfin {

Digest digest_of(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  const auto check = [](int status) {
    if (status != 1) fail("OpenSSL cannot compute the hash of an image");
  };
  check(context ? EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) : 0);
  for (const std::string_view part : parts) {
    const std::uint64_t size = part.size();
    check(EVP_DigestUpdate(context.get(), &size, sizeof(size)));
    check(EVP_DigestUpdate(context.get(), part.data(), size));
  }
  Digest digest = {};
  check(
      EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr));
  return digest;
}

}  // namespace sailfin
