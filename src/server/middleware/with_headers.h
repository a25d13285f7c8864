#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "server/http/http.h"

namespace sailfin {

/// Adds headers to a response. They are made when its first part is ready.
class WithHeaders final : public HttpResponse {
 public:
  WithHeaders(std::unique_ptr<HttpResponse> response, std::function<HttpHeaders()> make_headers)
      : response_(std::move(response)), make_headers_(std::move(make_headers)) {}

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part = response_->take();
    if (!part || !make_headers_) return part;
    for (auto& header : std::exchange(make_headers_, {})()) {
      part->headers.push_back(std::move(header));
    }
    return part;
  }

 private:
  std::unique_ptr<HttpResponse> response_;
  std::function<HttpHeaders()> make_headers_;
};

}  // namespace sailfin
