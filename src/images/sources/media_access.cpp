#include "images/sources/media_access.h"

#include <algorithm>
#include <fstream>
#include <system_error>

#include "core/ascii.h"
#include "core/error.h"
#include "core/percent_encoding.h"
#include "images/sources/data_url.h"
#include "images/sources/download.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

/// `rest` is the URL after its scheme.
std::string read_local_file(const MediaAccess& access, std::string_view rest) {
  if (access.folder.empty()) {
    fail("files are read only under --allowed-local-media-path, which is not set; send a data URL");
  }
  if (rest.starts_with("//localhost/")) rest.remove_prefix(std::string_view("//localhost").size());
  const std::string name = percent_decoded(rest);
  const bool names_host = name.starts_with("//") && !name.starts_with("///");
  if (!name.starts_with('/') || names_host || name.find('\0') != std::string::npos) {
    fail("its URL must have the form file:///PATH");
  }
  std::error_code error;
  const fs::path path = fs::canonical(name, error);
  // One answer for both, so that nobody learns which files exist elsewhere.
  if (error || std::ranges::mismatch(access.folder, path).in1 != access.folder.end() ||
      !fs::is_regular_file(path, error)) {
    fail("it is no file under --allowed-local-media-path");
  }
  const std::uintmax_t size = fs::file_size(path, error);
  if (!error) access.check_size(size);
  std::string bytes(error ? 0 : size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (error || !file.read(bytes.data(), std::ssize(bytes))) fail("its file cannot be read");
  return bytes;
}

}  // namespace

std::string MediaAccess::read(std::string_view url, Deadline deadline) const {
  if (is_data_url(url)) return read_data_url(url);
  constexpr std::size_t kLongestScheme = 8;
  const std::string start = lower_case(url.substr(0, kLongestScheme));
  if (start.starts_with("file:")) return read_local_file(*this, url.substr(start.find(':') + 1));
  if (start.starts_with("http:") || start.starts_with("https:")) {
    return download(*this, std::string(url), deadline);
  }
  fail("its URL must start with data:, http:, https: or file:");
}

void MediaAccess::check_size(std::size_t bytes) const {
  if (bytes <= most_bytes) return;
  fail("it has more than the {} bytes that --media-url-max-file-size-mb allows", most_bytes);
}

}  // namespace sailfin
