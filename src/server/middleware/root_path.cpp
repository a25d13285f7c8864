#include "server/middleware/root_path.h"

#include <utility>

#include "server/http/request_target.h"

namespace sailfin {

HttpHandler with_root_path(HttpHandler handler, const std::string& root) {
  if (root.find_first_not_of('/') == std::string::npos) return handler;
  return [handler = std::move(handler), prefix = without_spare_slashes("/" + root)](
             const HttpRequest& request, const Wake& wake) {
    if (!(request.path + "/").starts_with(prefix + "/")) return handler(request, wake);
    HttpRequest inner = request;
    inner.path = request.path == prefix ? "/" : request.path.substr(prefix.size());
    return handler(inner, wake);
  };
}

}  // namespace sailfin
