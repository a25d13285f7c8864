#include "checkpoint/hub/settings.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "core/environment.h"
#include "core/error.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

constexpr const char* kDefaultEndpoint = "https://huggingface.co";
/// The public id under which `hf auth login` gets its tokens.
constexpr const char* kLoginClient = "26be6b09-91c5-47da-9861-d2d2bb7a7e36";
constexpr std::chrono::seconds kDefaultTimeout{10};
// People write 1500000000 to mean "never", which overflows libcurl's count of milliseconds.
constexpr std::chrono::seconds kLongestTimeout = std::chrono::weeks(3);

std::string token_flag;

std::optional<std::string> first_set(Names names) {
  for (const char* name : names) {
    if (auto value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

bool is_on(Names names) {
  const std::string value = first_set(names).value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"}, [&](const char* word) {
    return strcasecmp(value.c_str(), word) == 0;
  });
}

/// A service file or a container definition has no shell to expand `~`, `$NAME` and `${NAME}`.
fs::path expand(std::string path) {
  if (path == "~" || path.starts_with("~/")) {
    path.replace(0, 1, environment_variable("HOME").value_or("~"));
  }
  for (std::size_t start = path.find('$'); start != std::string::npos;) {
    const bool has_braces = path[start + 1] == '{';
    const std::size_t first = start + (has_braces ? 2 : 1);
    std::size_t end = first;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (value != nullptr && (!has_braces || path[end] == '}')) {
      path.replace(start, end - start + (has_braces ? 1 : 0), value);
      end = start + std::strlen(value);
    }
    start = path.find('$', end);
  }
  return path;
}

std::optional<fs::path> path_setting(Names names, const char* name_in_hub_home) {
  if (const auto path = first_set(names)) return expand(*path);
  if (const auto home = environment_variable("HF_HOME")) {
    return expand(*home) / name_in_hub_home;
  }
  if (const auto caches = environment_variable("XDG_CACHE_HOME")) {
    return expand(*caches) / "huggingface" / name_in_hub_home;
  }
  if (const auto home = environment_variable("HOME")) {
    return fs::path(*home) / ".cache" / "huggingface" / name_in_hub_home;
  }
  return std::nullopt;
}

fs::path read_cache() {
  const auto cache = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub");
  if (!cache) fail("HOME is not set, so downloads have no place; set HF_HOME to a folder");
  return fs::absolute(*cache);
}

TokenSources read_token_sources() {
  const char* variable = environment_variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
  TokenSources sources = {
      .profile = environment_variable("HF_PROFILE"),
      .oidc_resource = environment_variable("HF_OIDC_RESOURCE"),
      .oidc_id_token = environment_variable("HF_OIDC_ID_TOKEN"),
      .variable_name = variable,
      .variable = environment_variable(variable),
      .file = path_setting({"HF_TOKEN_PATH"}, "token"),
      .oauth_client =
          environment_variable("HF_DEVICE_CODE_OAUTH_CLIENT_ID").value_or(kLoginClient)};
  if (environment_variable("GITHUB_ACTIONS") == "true") {
    sources.github_url = environment_variable("ACTIONS_ID_TOKEN_REQUEST_URL");
    sources.github_token = environment_variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN");
  }
  constexpr const char* kNoImplicitToken = "HF_HUB_DISABLE_IMPLICIT_TOKEN";
  if (token_flag.empty()) {
    if (is_on({kNoImplicitToken})) sources.turned_off_by = kNoImplicitToken;
  } else if (strcasecmp(token_flag.c_str(), "false") == 0) {
    sources.turned_off_by = "--hf-token false";
  } else if (strcasecmp(token_flag.c_str(), "true") != 0) {
    sources.given = token_flag;
  }
  return sources;
}

std::string read_endpoint() {
  std::string endpoint = environment_variable("HF_ENDPOINT").value_or(kDefaultEndpoint);
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT is '{}'; it must be an address that starts with https:// or http://",
         endpoint);
  }
  return endpoint;
}

std::chrono::seconds read_timeout(const char* name) {
  const auto text = environment_variable(name);
  if (!text) return kDefaultTimeout;
  char* end = nullptr;
  const double seconds = std::ceil(std::strtod(text->c_str(), &end));
  if (*end != '\0' || std::isnan(seconds) || seconds < 0) {
    fail("{} is '{}'; it must be a number of seconds", name, *text);
  }
  if (seconds == 0) return kDefaultTimeout;
  return std::chrono::seconds(std::lround(std::min<double>(seconds, kLongestTimeout.count())));
}

}  // namespace

void set_token_flag(const std::string& value) { token_flag = value; }

Settings read_settings() {
  return {
      .endpoint = read_endpoint(),
      .cache = read_cache(),
      .credentials = std::make_shared<Credentials>(read_token_sources()),
      .ca_file = first_set({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}),
      .ca_folder = environment_variable("SSL_CERT_DIR"),
      .lookup_timeout = read_timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = read_timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .draws_bar = isatty(STDERR_FILENO) == 1 && !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
  };
}

}  // namespace sailfin::hub
