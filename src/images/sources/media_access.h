#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin {

/// What the operator lets a request's URLs reach.
struct MediaAccess {
  using Deadline = std::chrono::steady_clock::time_point;

  /// Names and addresses, in lower case and without brackets. "*" is every host.
  std::vector<std::string> hosts;
  /// Whether such a name may resolve to an address that is neither public nor among `hosts`.
  bool allows_private_hosts = false;
  /// Without links. Empty allows no files.
  std::filesystem::path folder;
  /// Of one download or file.
  std::size_t most_bytes = 0;

  /// The bytes behind a data, http, https or file URL. Throws Error, with nothing that was fetched
  /// in it.
  std::string read(std::string_view url, Deadline deadline) const;

  /// Throws Error for more than `most_bytes`.
  void check_size(std::size_t bytes) const;
};

}  // namespace sailfin
