#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>

#include "checkpoint/hub/certificates.h"
#include "checkpoint/hub/retry.h"
#include "core/ascii.h"
#include "core/error.h"

namespace sailfin::hub {
namespace {

constexpr int kOk = 200;
constexpr int kPartialContent = 206;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512L << 10;

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

/// What libcurl's callbacks learn during one request.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  Response response;
  bool ended_early = false;
  std::exception_ptr exception;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, &curl_slist_free_all};

  bool take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      long status = 0;
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
      response = {.status = static_cast<int>(status)};
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      response.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
    } else if (trim(line).empty() && !request.final_header.empty()) {
      ended_early = response.headers.contains(request.final_header);
    }
    return !ended_early;
  }

  bool take_body(std::string_view piece) {
    if (response.ok() || request.wants_any_body) {
      request.on_body(response, piece);
    } else {
      ended_early = true;
    }
    return !ended_early;
  }
};

/// Keeps exceptions from crossing libcurl's C frames.
template <bool (Transfer::*kTake)(std::string_view)>
std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    return (transfer.*kTake)({data, size}) ? size : 0;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

void set_session_options(CURL* curl, const Settings& settings) {
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sailfin");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  // Sizes and ranges must count the file's own bytes.
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  trust_this_distribution(curl);
  if (settings.ca_file) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file->c_str());
  if (settings.ca_folder) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder->c_str());
}

void set_request_options(CURL* curl, Transfer& transfer) {
  const HttpRequest& request = transfer.request;
  const long timeout = request.timeout.count();
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &callback<&Transfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &callback<&Transfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, request.post ? 0L : 1L);
  if (!request.token.empty()) {
    // libcurl drops credentials when a redirect changes the scheme, the host or the port.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (request.post) {
    transfer.headers.reset(
        curl_slist_append(nullptr, ("Content-Type: " + request.post->type).c_str()));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer.headers.get());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.post->body.c_str());
  }
  if (request.first_byte > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
}

[[noreturn]] void throw_failure(CURLcode code, const std::string& url, const char* detail) {
  const std::string message =
      fmt::format("cannot fetch {}: {}", url, *detail != '\0' ? detail : curl_easy_strerror(code));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      throw HubError(message + "; set SSL_CERT_FILE to a file of the certificates to trust");
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      throw HubError(message + "; check HF_ENDPOINT");
    default:
      throw TransientError(message);
  }
}

CURL* open_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail("libcurl failed to start");
  return curl;
}

}  // namespace

bool Response::ok() const { return status == kOk || is_partial(); }

bool Response::is_partial() const { return status == kPartialContent; }

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpSession::HttpSession(const Settings& settings)
    : settings_(settings), curl_(open_handle(), &curl_easy_cleanup) {}

Response HttpSession::send(const HttpRequest& request) {
  CURL* curl = curl_.get();
  Transfer transfer{.curl = curl, .request = request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  set_session_options(curl, settings_);
  set_request_options(curl, transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.response.retry_after = std::chrono::seconds(std::max<curl_off_t>(retry_after, 0));
  // Forgets the pointers into this frame, and keeps the connections.
  curl_easy_reset(curl);

  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (code != CURLE_OK && !transfer.ended_early) throw_failure(code, request.url, detail.data());
  return std::move(transfer.response);
}

std::string url_segment(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(curl_easy_escape(nullptr, text.c_str(), 0),
                                                       &curl_free);
  if (!escaped) fail("cannot put '{}' in a URL", text);
  return escaped.get();
}

}  // namespace sailfin::hub
