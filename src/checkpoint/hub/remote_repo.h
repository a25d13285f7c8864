#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/settings.h"

namespace sailfin::hub {

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  /// SHA-256 of a large file's content, or git's SHA-1 of a small file's blob.
  std::string hash;
  std::int64_t size = 0;
};

/// One model or data set on the hub. Each call is one attempt, and throws HubError with the fix if
/// it fails. For one thread at a time.
class RemoteRepo {
 public:
  using Sink = std::function<void(std::int64_t offset, std::string_view bytes)>;

  RemoteRepo(const Settings& settings, std::string name);

  Listing list(const std::string& revision);
  RemoteFile describe(const std::string& commit, const std::string& file_name);
  /// Asks for the bytes from `first_byte` on. A server may send them from the start instead.
  void read(const RemoteFile& file, std::int64_t first_byte, const Sink& sink);

 private:
  std::string file_url(const std::string& commit, const std::string& file_name) const;
  /// Adds the token, and throws for an answer from 400 on, but for one about the revision.
  Response send(HttpRequest request);

  const Settings& settings_;
  std::string name_;
  HttpSession session_;
};

}  // namespace sailfin::hub
