#include "server/middleware/protocol_errors.h"

#include <utility>

#include "server/api.h"

namespace sailfin {
namespace {

class WithProtocolErrors final : public HttpResponse {
 public:
  WithProtocolErrors(std::unique_ptr<HttpResponse> response, const Protocol& protocol)
      : response_(std::move(response)), protocol_(protocol) {}

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part = response_->take();
    if (part && part->error) part->body = protocol_.error_body(*part->error);
    return part;
  }

 private:
  std::unique_ptr<HttpResponse> response_;
  const Protocol& protocol_;
};

}  // namespace

HttpHandler with_protocol_errors(HttpHandler handler) {
  return [handler = std::move(handler)](const HttpRequest& request, const Wake& wake) {
    return std::make_unique<WithProtocolErrors>(handler(request, wake),
                                                *policy_of(request).protocol);
  };
}

}  // namespace sailfin
