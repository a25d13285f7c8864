#include "images/sources/download.h"

#include <curl/curl.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "checkpoint/hub/certificates.h"
#include "core/ascii.h"
#include "core/error.h"
#include "images/sources/addresses.h"

namespace sailfin {
namespace {

constexpr int kMostRedirects = 3;

using Url = std::unique_ptr<CURLU, void (*)(CURLU*)>;

std::optional<std::string> part_of(const Url& url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, 0) != CURLUE_OK) return std::nullopt;
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text;
}

bool is_listed(const MediaAccess& access, std::string_view host) {
  return std::ranges::count(access.hosts, host) > 0;
}

/// libcurl gets the result, and so cannot read the text in another way.
Url parse_allowed(const MediaAccess& access, const std::string& text, bool is_redirect) {
  const char* const subject = is_redirect ? "the URL that it redirects to" : "its URL";
  Url url(curl_url(), curl_url_cleanup);
  if (text.find('\0') != std::string::npos ||
      curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) {
    fail("{} is malformed", subject);
  }
  if (const auto scheme = part_of(url, CURLUPART_SCHEME); scheme != "http" && scheme != "https") {
    fail("{} is not HTTP or HTTPS", subject);
  }
  if (part_of(url, CURLUPART_USER)) fail("{} has a user or a password; leave those out", subject);
  std::string host = lower_case(part_of(url, CURLUPART_HOST).value_or(""));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  if (!is_listed(access, host) && !is_listed(access, "*")) {
    fail("the host of {} is not in --allowed-media-domains; send a data URL", subject);
  }
  return url;
}

/// One request, without its redirects.
class Transfer {
 public:
  explicit Transfer(const MediaAccess& access) : access_(access) {}

  /// Gives the status.
  long run(const Url& url, MediaAccess::Deadline deadline) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    CURL* const curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_CURLU, url.get());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sailfin");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    // A proxy would choose the address itself.
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(left.count(), 1));
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    hub::trust_this_distribution(curl);
    const CURLcode result = curl_easy_perform(curl);
    access_.check_size(received_);
    if (result == CURLE_OPERATION_TIMEDOUT) fail("it did not arrive within --media-url-timeout");
    if (result != CURLE_OK && has_refused_ && !has_opened_) {
      fail(
          "its host has no public address; add the address to --allowed-media-domains, or pass "
          "--allow-private-media-hosts");
    }
    if (result != CURLE_OK) fail("it cannot be fetched: {}", curl_easy_strerror(result));
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  /// Null unless it is a redirect.
  const char* next_url() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url;
  }

  std::string take_body() { return std::move(body_); }

 private:
  /// It sees the very address that is connected to, so a name cannot change after its check.
  static curl_socket_t open_socket(void* context, curlsocktype /*purpose*/, curl_sockaddr* peer) {
    auto& self = *static_cast<Transfer*>(context);
    std::array<char, NI_MAXHOST> address = {};
    getnameinfo(&peer->addr, peer->addrlen, address.data(), address.size(), nullptr, 0,
                NI_NUMERICHOST);
    const bool is_allowed = self.access_.allows_private_hosts ||
                            is_listed(self.access_, address.data()) ||
                            is_public_address(address.data());
    (is_allowed ? self.has_opened_ : self.has_refused_) = true;
    return is_allowed ? socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol)
                      : CURL_SOCKET_BAD;
  }

  static std::size_t take_bytes(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    self.received_ += size;
    if (self.received_ > self.access_.most_bytes) return 0;
    self.body_.append(data, size);
    return size;
  }

  const MediaAccess& access_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::string body_;
  std::size_t received_ = 0;
  bool has_opened_ = false;
  bool has_refused_ = false;
};

}  // namespace

std::string download(const MediaAccess& access, std::string url, MediaAccess::Deadline deadline) {
  constexpr long kOk = 200;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const Url allowed = parse_allowed(access, url, redirects > 0);
    Transfer transfer(access);
    const long status = transfer.run(allowed, deadline);
    if (status == kOk) return transfer.take_body();
    if (transfer.next_url() == nullptr) fail("its host answers with the status {}", status);
    url = transfer.next_url();
  }
  fail("its URL redirects more than {} times", kMostRedirects);
}

}  // namespace sailfin
