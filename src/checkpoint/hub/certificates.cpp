#include "checkpoint/hub/certificates.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace sailfin::hub {
namespace {

constexpr std::array kCertificateFiles = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL, Amazon Linux
    "/etc/ssl/ca-bundle.pem",                             // SUSE
};

}  // namespace

void trust_this_distribution(CURL* curl) {
  const auto is_readable = [](const char* path) { return access(path, R_OK) == 0; };
  const char* built_in = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
  if (built_in == nullptr || is_readable(built_in)) return;
  const auto* const found = std::ranges::find_if(kCertificateFiles, is_readable);
  if (found != kCertificateFiles.end()) curl_easy_setopt(curl, CURLOPT_CAINFO, *found);
}

}  // namespace sailfin::hub
