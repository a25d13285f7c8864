#include "server/page/browser_page.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "core/base64.h"
#include "server/page/files.h"

namespace sailfin {
namespace {

/// How a Content-Security-Policy names the one inline text that it allows.
std::string hash_source(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
  return fmt::format("'sha256-{}'", to_base64(std::string(digest.begin(), digest.end())));
}

/// The page may run its own script and call its own server, and no string can become markup.
std::string security_policy() {
  return fmt::format(
      "default-src 'none'; script-src {}; style-src {}; img-src data:; connect-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'self'; "
      "require-trusted-types-for 'script'; trusted-types 'none'",
      hash_source(page_script()), hash_source(page_style()));
}

std::string document() {
  std::string text(page_markup());
  text.insert(text.find("</script>"), page_script());
  text.insert(text.find("</style>"), page_style());
  return text;
}

}  // namespace

const ResponsePart& browser_page() {
  static const ResponsePart kPage = {.content_type = "text/html; charset=utf-8",
                                     .headers = {{"Content-Security-Policy", security_policy()},
                                                 {"X-Content-Type-Options", "nosniff"},
                                                 {"Cache-Control", "no-cache"}},
                                     .body = document()};
  return kPage;
}

}  // namespace sailfin
