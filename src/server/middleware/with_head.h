#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "server/http/http.h"

namespace sailfin {

/// Changes the first part of a response, which has its headers, when that is ready.
class WithHead final : public HttpResponse {
 public:
  WithHead(std::unique_ptr<HttpResponse> response, std::function<void(ResponsePart&)> change)
      : response_(std::move(response)), change_(std::move(change)) {}

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part = response_->take();
    if (part && change_) std::exchange(change_, {})(*part);
    return part;
  }

 private:
  std::unique_ptr<HttpResponse> response_;
  std::function<void(ResponsePart&)> change_;
};

}  // namespace sailfin
