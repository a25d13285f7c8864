#include "server/middleware/root_path.h"

#include <utility>

#include "server/http/request_target.h"

namespace sailfin {
namespace {

bool is_empty_root(const std::string& root) {
  return root.find_first_not_of('/') == std::string::npos;
}

}  // namespace

std::string without_root(const std::string& path, const std::string& root) {
  if (is_empty_root(root)) return path;
  const std::string prefix = without_spare_slashes("/" + root);
  if (!(path + "/").starts_with(prefix + "/")) return path;
  return path == prefix ? "/" : path.substr(prefix.size());
}

HttpHandler with_root_path(HttpHandler handler, const std::string& root) {
  if (is_empty_root(root)) return handler;
  return [handler = std::move(handler), root](const HttpRequest& request, const Wake& wake) {
    std::string path = without_root(request.path, root);
    if (path == request.path) return handler(request, wake);
    HttpRequest inner = request;
    inner.path = std::move(path);
    return handler(inner, wake);
  };
}

}  // namespace sailfin
