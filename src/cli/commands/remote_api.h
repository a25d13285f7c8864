#pragma once

#include <string>
#include <vector>

#include "cli/bench/remote_server.h"
#include "server/http/http.h"

namespace sailfin {

/// The routes of a running server, in the form of this process's own.
class RemoteApi {
 public:
  /// `url` may end in `/v1`, and `key` may be empty. Throws Error.
  RemoteApi(std::string url, const std::string& key);

  /// That of the name, or the first if it is empty. Throws Error.
  bench::ModelCard find_model(const std::string& name) const;
  /// It only posts. A stream's parts are whole lines, and any failure is an error response.
  HttpHandler handler() const;

 private:
  std::string url_;
  std::vector<std::string> headers_;
};

}  // namespace sailfin
